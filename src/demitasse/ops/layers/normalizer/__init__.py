"""The parts of DataNormalizer."""

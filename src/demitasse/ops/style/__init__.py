"""The private operations of style transfer's losses."""

"""The objective, and the terms that it adds up."""

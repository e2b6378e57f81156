"""The REST doorway."""

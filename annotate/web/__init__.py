"""The doorway for browsers."""

"""Projects: their settings, guidelines and progress."""

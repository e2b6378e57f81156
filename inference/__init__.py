"""Work on reasoning text that needs no database. Never imports Django."""

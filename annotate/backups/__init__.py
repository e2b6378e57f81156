"""Back up a whole site into one file, and restore it into either kind of database."""

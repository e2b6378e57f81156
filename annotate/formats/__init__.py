"""Files to plain records and back, one module a format. Never imports Django."""

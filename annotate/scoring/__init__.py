"""Scores on request. The site checks and splits; a process of its own keeps the models loaded."""

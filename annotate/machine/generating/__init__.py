"""Make traces: sample solutions to a project's problems, then split, grade and store them."""

"""Traces into a project, and data sets out of it."""

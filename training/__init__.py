"""Fit reward models, measure them, and choose what to label. No Django."""

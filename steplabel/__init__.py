"""Steplabel: the Django project and its command."""

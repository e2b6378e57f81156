"""Resolve a trace's label. Exports, training and statistics all come through here."""

from annotate.labels.resolving import resolve, resolve_or_suggested

__all__ = ["resolve", "resolve_or_suggested"]

"""A project's slow figures: one pass over its labels, which a job stores."""

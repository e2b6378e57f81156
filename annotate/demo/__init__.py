"""The demo project: traces that are generated here, from templates."""

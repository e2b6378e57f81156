"""Gold, review, agreement, and the acceptance of machine labels."""

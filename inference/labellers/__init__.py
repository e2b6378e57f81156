"""Methods that suggest ratings, with evidence, and abstain rather than guess."""

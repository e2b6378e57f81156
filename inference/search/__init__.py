"""Grow solutions a step at a time under a reward model, and compare that with best-of-N."""

"""Prove or refute the algebra and logic in steps. What is not read for certain is left open."""

# Import `checking` only in a bounded process: it loads SymPy and Z3, and may run for long.
CHECK = "inference.logic.checking:check"

"""Run untrusted Python under bubblewrap: no network, none of our files, and strict limits."""

from inference.sandbox.running import Limits, Run, check, run

__all__ = ["Limits", "Run", "check", "run"]

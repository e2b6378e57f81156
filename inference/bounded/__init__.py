"""Call a function in another process, so that limits on time and memory hold in any thread."""

from inference.bounded.function import BoundedFunction

__all__ = ["BoundedFunction"]

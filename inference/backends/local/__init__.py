"""Run a transformers model in this process. PyTorch is imported only when one is opened."""

from inference.backends.local.backend import opened

__all__ = ["opened"]

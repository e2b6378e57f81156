"""Use torch's own RMS normalisation, which on a GPU is one kernel where transformers' is seven."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm


def fuse_norms(body: torch.nn.Module) -> None:
    """Families differ in their formulas, so each layer is compared before it is replaced."""
    generator = torch.Generator().manual_seed(0)
    modules: list[Any] = list(body.modules())
    for norm in modules:
        is_plain = type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon")
        if not is_plain or getattr(norm, "weight", None) is None or norm.weight.ndim != 1:
            continue
        probe = (torch.randn(2, len(norm.weight), generator=generator) + 1).to(norm.weight)
        with torch.no_grad():
            if torch.allclose(norm(probe), _normalised(norm, probe), rtol=0.02, atol=1e-6):
                norm.forward = partial(_normalised, norm)


def _normalised(norm: Any, states: Tensor) -> Tensor:
    return rms_norm(states, norm.weight.shape, norm.weight.to(states.dtype), norm.variance_epsilon)

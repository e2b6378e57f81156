"""Attention over a packed row, in which each trace sees only its own earlier tokens.

Transformers can pack too, but for `sdpa` it builds a mask over the whole row, which costs the
square of the row's length and rules out the flash kernel.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

PACKED = "steplabel_packed"


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    trace_lengths: list[int],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Take (1, heads, tokens, width), and return (1, tokens, heads, width)."""
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError
    parts = (each.split(trace_lengths, dim=2) for each in (query, key, value))
    outputs = [
        _alone(*trace, scaling, sliding_window).transpose(1, 2)
        for trace in zip(*parts, strict=True)
    ]
    return torch.cat(outputs, dim=1), None


def _alone(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
) -> Tensor:
    length, mask = query.shape[2], None
    if window and length > window:
        mask = torch.ones(length, length, dtype=torch.bool, device=query.device)
        mask = mask.tril().triu(1 - window)
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True
    )


AttentionInterface.register(PACKED, attend)

"""Choose each row's next token, by its own settings and its own stream of random numbers."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from transformers import TopPLogitsWarper

_UNUSED_IDS: Any = None


class Sampler(NamedTuple):
    temperature: float
    top_p: float
    generator: torch.Generator


def draw(logits: torch.Tensor, samplers: list[Sampler]) -> list[int]:
    """Take the largest score after adding Gumbel noise, which samples from the softmax.

    Unlike a draw by cumulative probability, this is seldom changed by the rounding errors that
    vary with the rest of the batch.
    """
    alike = defaultdict(list)
    for row, sampler in enumerate(samplers):
        if sampler.temperature > 0:
            alike[sampler.temperature, sampler.top_p].append(row)
    for (temperature, top_p), rows in alike.items():
        scores: Any = logits[rows] / temperature
        if top_p < 1:
            scores = TopPLogitsWarper(top_p)(_UNUSED_IDS, scores)
        uniform = torch.empty_like(scores)
        for numbers, row in zip(uniform, rows, strict=True):
            numbers.uniform_(generator=samplers[row].generator)
        logits[rows] = scores - uniform.log_().neg_().log_()
    return logits.argmax(dim=-1).tolist()

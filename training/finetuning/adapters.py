"""Low-rank adapters (LoRA) on every linear layer.

The update is added within one matrix product. peft's layer casts, scales and adds in passes of
their own, and a GPU is bound by such passes over memory.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

RANK, SCALE = 16, 2.0


class Adapted(nn.Module):
    """The adapter's weights stay in float32, whatever the precision of the frozen layer."""

    def __init__(self, frozen: Any, generator: torch.Generator) -> None:
        super().__init__()
        self.frozen = frozen
        outputs, inputs = self.weight.shape
        down = (2 * torch.rand(RANK, inputs, generator=generator) - 1) / inputs**0.5
        self.down = nn.Parameter(down.to(self.weight.device))
        self.up = nn.Parameter(torch.zeros(outputs, RANK, device=self.weight.device))

    @property
    def weight(self) -> Tensor:
        weight: Tensor = self.frozen.weight
        return weight.T if isinstance(self.frozen, Conv1D) else weight

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(end_dim=-2)
        outputs: Tensor = self.frozen(rows)
        narrow = rows @ self.down.to(rows.dtype).T
        outputs.addmm_(narrow, self.up.to(rows.dtype).T, alpha=SCALE)
        return outputs.view(*inputs.shape[:-1], -1)


def add_adapters(layers: nn.Module, seed: int) -> int:
    """Return how many layers were adapted."""
    generator = torch.Generator().manual_seed(seed)
    found = [(name, m) for name, m in layers.named_modules() if type(m) in (nn.Linear, Conv1D)]
    for name, linear in found:
        layers.set_submodule(name, Adapted(linear, generator))
    return len(found)


def merge_adapters(layers: nn.Module) -> None:
    generator = torch.Generator(next(layers.parameters()).device).manual_seed(0)
    with torch.no_grad():
        for name, module in list(layers.named_modules()):
            if isinstance(module, Adapted):
                merged = module.weight.float() + SCALE * module.up @ module.down
                if module.weight.dtype == torch.bfloat16:
                    merged = _rounded_at_random(merged, generator)
                module.weight.copy_(merged)
                layers.set_submodule(name, module.frozen)


def _rounded_at_random(weights: Tensor, generator: torch.Generator) -> Tensor:
    """To bfloat16's precision. The nearest value is mostly the old one, which loses the update."""
    bits = weights.contiguous().view(torch.int32)
    noise = torch.empty_like(bits).random_(0, 1 << 16, generator=generator)
    return ((bits + noise) & -(1 << 16)).view(torch.float32)

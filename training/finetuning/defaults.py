"""What `lora` and `full` choose where the settings leave it to them."""

from dataclasses import dataclass

import torch

from training.settings import Settings

# Qwen3-1.7B is Apache-2.0, strong at mathematics for its size, and reads 32,768 tokens, where
# Qwen2.5-Math reads 4,096: too few for a thinking model's or an agent's traces.
_BASES = {"cuda": "Qwen/Qwen3-1.7B", "cpu": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_MAX_TOKENS = {"cuda": 8192, "cpu": 2048}
_LEARNING_RATES = {"lora": 2e-4, "full": 1e-5}
_EPOCHS = 2.0
_UPDATES_AN_EPOCH, _LEAST_BATCH_TOKENS, _MOST_BATCH_TOKENS = 100, 1024, 65_536


@dataclass(frozen=True)
class Choices:
    base: str
    max_tokens: int
    epochs: float
    learning_rate: float


def choose(settings: Settings, device: torch.device) -> Choices:
    return Choices(
        settings.base or _BASES[device.type],
        settings.max_tokens or _MAX_TOKENS[device.type],
        settings.epochs or _EPOCHS,
        settings.learning_rate or _LEARNING_RATES[settings.preset],
    )


def batch_tokens(tokens_an_epoch: int) -> int:
    """Few labels get small batches, so that there are updates enough to learn from them."""
    return min(max(tokens_an_epoch // _UPDATES_AN_EPOCH, _LEAST_BATCH_TOKENS), _MOST_BATCH_TOKENS)

"""A cache of keys and values whose rows can come and go between steps."""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import Cache, DynamicCache, PreTrainedConfig
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_SPARE_TOKENS = 64


class RoomyLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Appends in place. The stock layer copies itself for every token, which dominates a batch."""

    keys: torch.Tensor
    values: torch.Tensor
    _room: list[torch.Tensor] | None = None

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
            self.hold(key_states[:, :, :0], value_states[:, :, :0])
        start = self.keys.shape[2]
        end = start + key_states.shape[2]
        if self._room is None or end > self._room[0].shape[2]:
            extra = end - start + _SPARE_TOKENS
            self._room = [pad(states, (0, 0, 0, extra)) for states in (self.keys, self.values)]
        for room, states in zip(self._room, (key_states, value_states), strict=True):
            room[:, :, start:end] = states
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values

    def hold(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys, self.values, self._room = keys, values, None


class RowCache(Cache):
    """Rows are padded on the left. Layers with a sliding window keep all, and rely on the mask."""

    layers: list[Any]

    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=RoomyLayer)

    def keep(self, rows: torch.Tensor, width: int) -> None:
        """Keep these rows, which may repeat, and drop the padding that none of them needs."""
        for layer in self.layers:
            layer.hold(*(states[rows.to(states.device), :, -width:] for states in _states(layer)))

    def extend(self, other: "RowCache") -> None:
        width = max(self.get_seq_length(), other.get_seq_length())
        for ours, theirs in zip(self.layers, other.layers, strict=True):
            pairs = zip(_states(ours), _states(theirs), strict=True)
            ours.hold(*(torch.cat([_widened(each, width) for each in pair]) for pair in pairs))


def new_cache(config: PreTrainedConfig) -> Cache:
    """A model with other state, such as linear attention's, gets the cache that it expects."""
    stock = DynamicCache(config=config)
    is_plain = all(type(each) in (DynamicLayer, DynamicSlidingWindowLayer) for each in stock.layers)
    return RowCache() if is_plain else stock


def bytes_held(cache: Cache) -> int:
    held = (states for layer in cache.layers for states in _states(layer))
    return sum(states.nbytes for states in held if states is not None)


def _states(layer: Any) -> tuple[Any, Any]:
    return getattr(layer, "keys", None), getattr(layer, "values", None)


def _widened(states: torch.Tensor, width: int) -> torch.Tensor:
    return pad(states, (0, 0, width - states.shape[2], 0))

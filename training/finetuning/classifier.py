"""The language model as a token classifier: loaded, made trainable, and saved."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING, AutoModelForTokenClassification

from inference.reward import hardware, pretrained
from inference.reward.backbone import Backbone
from inference.reward.packing import Pack
from inference.reward.protocol import CLASSES
from inference.reward.transformer import head_of
from training.calibration import Calibration
from training.errors import TrainingError
from training.finetuning.adapters import add_adapters, merge_adapters


class Classifier:
    """Whatever trains is kept in float32; the arithmetic is done in the device's precision.

    The network stays in evaluation mode. With no dropout an update depends only on its traces,
    so it is the same after a restart, in smaller pieces, or on more GPUs.
    """

    def __init__(self, network: Any, tokenizer: Any, name: str, preset: str, seed: int) -> None:
        self.network = network
        self.backbone = Backbone(network.base_model, tokenizer, name)
        self.precision = hardware.precision(self.backbone.device)
        network.requires_grad_(preset == "full")
        if preset == "lora" and not add_adapters(self.backbone.layers, seed):
            raise TrainingError(f"{name} has no layers that lora can adapt. Choose full.")
        self.head = head_of(network).float().requires_grad_()
        for weights in self.head.parameters():
            torch.nn.init.zeros_(weights)
        # The head starts from nothing, so the low learning rate of `full` is multiplied for it.
        self.head_pace = 10 if preset == "full" else 1
        # Gradient checkpointing: keep only each layer's input, and compute the rest again.
        self.recomputes = False
        for layer in self.backbone.layers:
            layer.forward = partial(self._through, layer.forward)

    @property
    def trainable(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.network.named_parameters() if each.requires_grad}

    def logits(self, pack: Pack) -> Tensor:
        is_mixed = self.backbone.body.dtype != self.precision
        with torch.autocast(self.backbone.device.type, torch.bfloat16, enabled=is_mixed):
            states = self.backbone.at_steps(pack)
        logits: Tensor = self.head(states)
        return logits

    def save(self, folder: Path, calibration: Calibration | None) -> None:
        """Write a plain token classifier. This one can train no further."""
        merge_adapters(self.backbone.layers)
        if calibration:
            with torch.no_grad():
                self.head.weight.mul_(calibration.scale)
                self.head.bias.mul_(calibration.scale)
                self.head.bias.add_(torch.tensor(calibration.bias).to(self.head.bias))
        self.network.zero_grad()
        tokenizer = self.backbone.tokenizer
        # A model server is asked what the tokenizer adds, to learn how a trace must begin.
        if tokenizer.bos_token:
            tokenizer.add_bos_token = True
        with pretrained.quietly():
            self.network.to("cpu", self.precision).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        # Safetensors are written for their owner alone, which a model server may not be.
        for weights in folder.glob("*.safetensors"):
            shutil.copymode(folder / "config.json", weights)

    def _through(self, layer: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(partial(layer, **options), *inputs, use_reentrant=False)
        return layer(*inputs, **options)


def load_classifier(name: str, preset: str, seed: int, device: torch.device) -> Classifier:
    config = pretrained.read_config(name)
    if type(config) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise TrainingError(
            f"Transformers has no token classifier for {name} ({config.model_type}). "
            "Choose another base, such as a Qwen, Llama or SmolLM model, or the preset head."
        )
    config.id2label = dict(enumerate(CLASSES))
    config.label2id = {label: index for index, label in enumerate(CLASSES)}
    config.token_classification_bias = True
    # It names code files that the saved folder will not have.
    vars(config).pop("auto_map", None)
    tokenizer = pretrained.read_tokenizer(name)
    dtype = torch.float32 if preset == "full" else hardware.precision(device)
    network, lacking = pretrained.read_network(name, AutoModelForTokenClassification, config, dtype)
    classifier = Classifier(hardware.placed(network, device, name), tokenizer, name, preset, seed)
    if lacking := [key for key in lacking if not key.startswith(("score.", "classifier."))]:
        raise TrainingError(f"{name} has no weights for {lacking[0]}. Is it a language model?")
    return classifier

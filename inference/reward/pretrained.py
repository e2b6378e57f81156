"""Read a model's files, from a folder or the hub: safetensors only, and none of its own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer
from transformers.utils import logging

from inference.errors import ModelError

_FAULTS_OF_FILES = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    SafetensorError,
    StrictDataclassError,
)


def read_config(name: str, **changes: Any) -> Any:
    with reading(name):
        # Given False rather than None, transformers refuses remote code without asking on stdin.
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **changes)
    if config.is_encoder_decoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise not_causal(name)
    return config


def read_tokenizer(name: str) -> Any:
    with reading(name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Without its files, transformers makes up a tokenizer that knows only special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise ModelError(f"{name} has no tokenizer. Save the model's tokenizer beside it.")
    return tokenizer


def read_network(name: str, auto: Any, config: Any, dtype: torch.dtype) -> tuple[Any, list[str]]:
    """Return the network, and the names of the weights that the files lack, which are random."""
    with reading(name):
        network, report = auto.from_pretrained(
            name,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    mismatched = [key for key, *_ in report["mismatched_keys"]]
    return network, sorted([*report["missing_keys"], *mismatched])


def not_causal(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a causal language model, so a step's score could depend on later steps. "
        "Choose one that reads left to right, such as a Qwen, Llama or SmolLM model."
    )


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except _FAULTS_OF_FILES as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelError(
            f"{name} cannot be loaded. It must be a folder or a hub name, with weights in "
            f"safetensors and no code of its own. Transformers said: {cause}"
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Transformers would print a table of the weights left out, which callers check themselves."""
    settings: Any = logging
    verbosity, has_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()

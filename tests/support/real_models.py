"""A real model that is small enough for tests, and a real server for it."""

import os
import shutil
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tests.support.needs import missing

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_FILES = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"]
_FILES += ["special_tokens_map.json", "model.safetensors"]
_GGUF = Path(__file__).parents[2] / ".cache" / "models" / "smollm2-135m-instruct.gguf"
_VARIABLES = {"HOME", "XDG_CACHE_HOME", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
_VARIABLES |= {"SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}


def small_model() -> str:
    """Return the model's name, once it is downloaded."""
    _small_model_folder()
    return SMALL_MODEL


def llama_server_program() -> str:
    program = shutil.which(os.environ.get("STEPLABEL_TEST_LLAMA_SERVER") or "llama-server")
    return program or missing("llama-server (on PATH, or named in STEPLABEL_TEST_LLAMA_SERVER)")


def small_gguf() -> Path:
    """Return the model as a file for llama-server, converting it the first time."""
    if _GGUF.exists():
        return _GGUF
    folder = _small_model_folder()
    try:
        from filelock import FileLock

        from tests.support.gguf_file import write_gguf
    except ImportError as error:
        missing(error.name)
    _GGUF.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_GGUF.with_suffix(".lock")):
        if not _GGUF.exists():
            partial = _GGUF.with_suffix(".partial")
            write_gguf(folder, partial)
            partial.replace(_GGUF)
    return _GGUF


def model_environment() -> dict[str, str]:
    """Return the variables that another process needs to find or download the model."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _VARIABLES or name.startswith("HF_")
    }


def _small_model_folder() -> Path:
    return _download() or missing(f"{SMALL_MODEL}, with the ml extra to run it,")


@cache
def _download() -> Path | None:
    if not (find_spec("torch") and find_spec("transformers")):
        return None
    from huggingface_hub import hf_hub_download

    try:
        # File by file, since not every mirror of the hub can list a model.
        paths = [hf_hub_download(SMALL_MODEL, name) for name in _FILES]
    except OSError:
        return None
    return Path(paths[0]).parent

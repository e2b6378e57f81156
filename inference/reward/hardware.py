"""Where a language model runs, in what precision, and how its memory runs out."""

import gc

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision(device: torch.device) -> torch.dtype:
    """On a CPU, or a GPU that only emulates it, bfloat16 is several times slower than float32."""
    is_fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_fast else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator, and cuBLAS, raise a plain RuntimeError.
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )


def release_memory() -> None:
    """Call this outside an `except` block, whose traceback keeps every tensor alive."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()

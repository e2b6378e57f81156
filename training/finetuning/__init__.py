"""The presets `lora` and `full`, which train a language model. Begin reading at `loop.py`."""

from training.finetuning.launching import fit

__all__ = ["fit"]

"""The settings of a training run. Their fields also make the flags, the form and the API."""

from argparse import ArgumentParser
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, get_args, get_type_hints

from training.data import Example, Objective
from training.errors import TrainingError

PRESETS = {
    "quick": "a small ensemble on plain features of each step; seconds, and no torch",
    "head": "an ensemble on a frozen language model's step states, and those features",
    "lora": "the language model, through low-rank adapters",
    "full": "all of the language model",
}

_PLACEHOLDERS = {str: "NAME", int: "N", float: "X"}


def plain_number(number: float) -> str:
    """Write a limit as people do, with no exponent."""
    return f"{number:,.12f}".rstrip("0").rstrip(".")


def _setting(
    default: Any, title: str, description: str, minimum: float = 0, maximum: float = 1e9
) -> Any:
    return field(
        default=default,
        metadata={"title": title, "description": description, "range": (minimum, maximum)},
    )


@dataclass(frozen=True)
class TrainingSettings:
    """An empty text, or None, leaves the choice to the preset."""

    preset: str = _setting("", "Preset", "The default is lora on a GPU, and otherwise quick.")
    base: str = _setting(
        "", "Base model", "A causal model's Hub name or folder. The quick preset uses none."
    )
    alpha: float = _setting(
        1.0,
        "Process weight, α",
        "The weight of the loss on step ratings. 0 gives an outcome model.",
    )
    beta: float = _setting(
        0.0, "Outcome weight, β", "The weight of the loss on whether the final answer is right."
    )
    machine_labels: str = _setting(
        "", "Machine labels", "A source whose suggestions stand in where no person has labelled."
    )
    machine_weight: float = _setting(
        0.3, "Weight of machine labels", "A person's rating weighs 1.", maximum=1
    )
    seed: int = _setting(
        0, "Seed", "On a CPU the same seed and data give the same model.", maximum=2**31 - 1
    )
    max_tokens: int | None = _setting(
        None,
        "Length limit",
        "The most tokens that are read of a trace. Later steps get no score.",
        128,
    )
    epochs: float | None = _setting(None, "Epochs", "Only lora and full use it.", 0.001, 1000)
    learning_rate: float | None = _setting(
        None, "Learning rate", "Only lora and full use it.", 1e-9, 1
    )
    batch_tokens: int | None = _setting(
        None,
        "Tokens per update",
        "Only lora and full use it. An update is split to fit in memory.",
        64,
    )

    def __post_init__(self) -> None:
        if self.preset and self.preset not in PRESETS:
            raise TrainingError(
                f"“{self.preset}” is not a preset. Choose from {', '.join(PRESETS)}."
            )
        for each in fields(self):
            value, (minimum, maximum) = getattr(self, each.name), each.metadata["range"]
            if isinstance(value, int | float) and not minimum <= value <= maximum:
                raise TrainingError(
                    f"{each.name} is {value}. "
                    f"It must be from {plain_number(minimum)} to {plain_number(maximum)}."
                )
        if self.preset == "quick" and self.base:
            raise TrainingError(
                "quick uses no base model. Choose head, lora or full, or leave the base model out."
            )
        if not (self.alpha or self.beta):
            raise TrainingError("alpha and beta are both 0, so there is nothing to learn from.")

    @property
    def objective(self) -> Objective:
        return Objective(self.alpha, self.beta, self.machine_weight)

    @property
    def in_effect(self) -> Self:
        """These settings, without those that the preset does not read."""
        if self.preset not in ("quick", "head"):
            return self
        max_tokens = self.max_tokens if self.preset == "head" else None
        return replace(
            self, max_tokens=max_tokens, epochs=None, learning_rate=None, batch_tokens=None
        )

    def has_use_for(self, example: Example) -> bool:
        has_outcome = example.outcome is not None and example.split == "train"
        return example.is_rated or bool(self.beta and has_outcome and example.ratings)


def _type_of(name: str) -> type:
    """Return a setting's type, leaving aside that it may be None."""
    hint = get_type_hints(TrainingSettings)[name]
    kind: type = (get_args(hint) or [hint])[0]
    return kind


def add_flags(parser: ArgumentParser) -> None:
    """A flag that is left out is None among the options."""
    group = parser.add_argument_group("training settings")
    for each in fields(TrainingSettings):
        kind = _type_of(each.name)
        description = f"{each.metadata['title']}. {each.metadata['description']}"
        if each.default not in (None, ""):
            description += f" Default: {each.default}."
        is_preset = each.name == "preset"
        group.add_argument(
            f"--{each.name.replace('_', '-')}",
            type=kind,
            choices=list(PRESETS) if is_preset else None,
            metavar=None if is_preset else _PLACEHOLDERS[kind],
            help=description.replace("%", "%%"),
        )


def given_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a flag named, to lay over others."""
    names = (each.name for each in fields(TrainingSettings))
    return {name: options[name] for name in names if options.get(name) is not None}


def settings_from(options: Mapping[str, Any]) -> TrainingSettings:
    return TrainingSettings(**given_settings(options))

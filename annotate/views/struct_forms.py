"""Make a form's fields from a Struct or dataclass of options.

A field checks its number's limits, so that the error is beside it. The Struct checks the rest.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from django import forms
from django.core.validators import BaseValidator, MaxValueValidator, MinValueValidator

from annotate.options import Option, options_of
from training.config import plain_number

# By an option's name: the value and the label of each entry of its select.
Choices = Mapping[str, Iterable[tuple[str, str]]]

_FIELDS = {
    bool: forms.BooleanField,
    int: forms.IntegerField,
    float: forms.FloatField,
    str: forms.CharField,
}


def form_fields(
    shape: type,
    choices: Choices | None = None,
    *,
    only_titled: bool = False,
    with_help: bool = False,
    required: bool = False,
) -> dict[str, forms.Field]:
    """The label is the option's title, or else its description or name.

    A Literal becomes a select, and so does any option in `choices`.
    """
    fields: dict[str, forms.Field] = {}
    for option in options_of(shape):
        if only_titled and not option.title:
            continue
        shared: dict[str, Any] = {
            "label": option.label,
            "help_text": option.description if with_help and option.title else "",
            "initial": option.default,
            "required": required and option.kind is not bool,
        }
        offered = (choices or {}).get(option.name) or _literal_choices(option)
        if offered:
            select = forms.MultipleChoiceField if option.is_list else forms.ChoiceField
            fields[option.name] = select(choices=offered, **shared)
        else:
            kind = _ListField if option.is_list else _FIELDS[option.kind]
            fields[option.name] = kind(validators=_limits(option), **shared)
    return fields


def given_values(cleaned_data: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the empty fields, so that their options keep their defaults."""
    return {name: value for name, value in cleaned_data.items() if value not in (None, "", [])}


def _limits(option: Option) -> list[BaseValidator]:
    low, high = option.minimum, option.maximum
    if option.is_list:
        return []
    limits: list[BaseValidator] = []
    if low is not None:
        limits.append(MinValueValidator(low, f"Give {plain_number(low)} or more."))
    if high is not None:
        limits.append(MaxValueValidator(high, f"Give {plain_number(high)} or less."))
    return limits


def _literal_choices(option: Option) -> list[tuple[str, str]]:
    is_optional = option.values and option.default is None and not option.is_list
    values = [(value, value.replace("_", " ")) for value in option.values]
    return [("", "any"), *values] if is_optional else values


class _ListField(forms.CharField):
    """A list, typed with commas between its items."""

    def clean(self, value: Any) -> list[str]:
        return [item.strip() for item in super().clean(value).split(",") if item.strip()]

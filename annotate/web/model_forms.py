"""The forms of the models page. The training form's fields come from `Settings`."""

from dataclasses import fields
from typing import Any

from django import forms

from annotate.machine.reward.retraining import machine_sources
from annotate.models import Project
from training.settings import PRESETS, Settings, kind_of

_FIELDS = {int: forms.IntegerField, float: forms.FloatField, str: forms.CharField}
_FIRST = ("preset", "base")


class TrainingForm(forms.Form):
    def __init__(self, project: Project, data: Any = None) -> None:
        super().__init__(data, initial=project.training_settings)
        sources = machine_sources(project)
        choices = {
            "preset": [("", "Automatic"), *((name, name) for name in PRESETS)],
            "machine_labels": [("", "None"), *((run.name, run.title) for run in sources)],
        }
        for each in fields(Settings):
            kind = kind_of(each.name)
            shared = {
                "label": each.metadata["title"],
                "help_text": each.metadata["about"],
                "initial": each.default,
                "required": False,
            }
            self.fields[each.name] = (
                forms.ChoiceField(choices=choices[each.name], **shared)
                if each.name in choices
                else _FIELDS[kind](**shared)
            )

    def first_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in _FIRST]

    def other_fields(self) -> list[forms.BoundField]:
        return [each for each in self if each.name not in _FIRST]

    def has_hidden_error(self) -> bool:
        return any(each.errors for each in self.other_fields())

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value is not None}


class ReadyMadeForm(forms.Form):
    name = forms.CharField(
        label="Model",
        max_length=500,
        help_text="A hub name, a folder that the training worker can read, or its name on vLLM.",
    )
    url = forms.CharField(
        label="vLLM's address",
        max_length=500,
        required=False,
        help_text="If it is served with --runner pooling. Otherwise the worker loads it.",
    )
    key_variable = forms.CharField(
        label="The variable that holds the server's key", max_length=64, required=False
    )

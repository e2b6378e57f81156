"""What the forms of all pages share."""

import zlib
from collections.abc import Iterable

from django import forms
from django.forms.renderers import TemplatesSetting
from django.utils.text import slugify

from annotate.models import Project
from annotate.projects.settings import SETTINGS
from annotate.words import SLUG_ADVICE


def options(blank: str, values: Iterable[str]) -> list[tuple[str, str]]:
    """Return a select's options: one for no choice, then each value in plain words."""
    return [("", blank), *((value, value.replace("_", " ")) for value in values)]


def fingerprint_of(form: forms.Form) -> str:
    """Tells whether a form still holds the choices whose result the page has shown."""
    # A page that is first shown with no data sends back the defaults that its selects showed.
    values = {
        name: form.fields[name].initial or None if value in (None, "") else value
        for name, value in form.cleaned_data.items()
    }
    return str(zlib.crc32(repr(sorted(values.items())).encode()))


class Renderer(TemplatesSetting):
    form_template_name = "forms/form.html"
    field_template_name = "forms/field.html"


class NewProjectForm(forms.ModelForm[Project]):
    slug = forms.SlugField(
        label="Short name",
        help_text="It appears in the project's address. Leave it empty to have one made for you.",
        error_messages={"invalid": SLUG_ADVICE},
        max_length=64,
        required=False,
    )

    class Meta:
        model = Project
        fields = ["name", "slug", "mode", "overlap"]
        labels = {name: SETTINGS[name].label for name in ("mode", "overlap")}
        help_texts = {name: SETTINGS[name].help for name in ("mode", "overlap")}

    def clean_slug(self) -> str:
        slug: str = self.cleaned_data["slug"] or slugify(self.cleaned_data.get("name", ""))[:64]
        if not slug and "name" in self.cleaned_data:
            raise forms.ValidationError("Give a short name in Latin letters or digits.")
        if Project.including_deleted.filter(slug=slug).exists():
            raise forms.ValidationError(f"There is already a project “{slug}”.")
        return slug

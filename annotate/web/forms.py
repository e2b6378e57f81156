from typing import Any, get_args

from django import forms
from django.contrib.auth.forms import AuthenticationForm, BaseUserCreationForm, UsernameField
from django.forms.renderers import TemplatesSetting
from django.utils.text import slugify

from annotate.corpus.importing import ImportOptions
from annotate.errors import InvalidError, NotFoundError
from annotate.formats.readers import READERS
from annotate.formats.reading import parse_mapping
from annotate.formats.records import Split
from annotate.machine.planning import MAX_COUNT
from annotate.models import Project, Role, User
from annotate.people import accounts


class Renderer(TemplatesSetting):
    form_template_name = "forms/form.html"
    field_template_name = "forms/field.html"


class SignInForm(AuthenticationForm):
    error_messages = {"invalid_login": "That username and password do not match."}


class JoinForm(BaseUserCreationForm[User]):
    class Meta:
        model = User
        fields = ["username"]
        field_classes = {"username": UsernameField}
        help_texts = {"username": "Your team sees it. Exports carry a pseudonym instead."}


class NewProjectForm(forms.ModelForm[Project]):
    slug = forms.SlugField(
        label="Short name",
        help_text="For addresses and commands. Leave it empty to have one made from the name.",
        max_length=64,
        required=False,
    )

    class Meta:
        model = Project
        fields = ["name", "slug", "mode", "overlap"]
        help_texts = {"overlap": "How many people label each trace."}

    def clean_slug(self) -> str:
        slug: str = self.cleaned_data["slug"] or slugify(self.cleaned_data.get("name", ""))[:64]
        if not slug and "name" in self.cleaned_data:
            raise forms.ValidationError("Give a short name in Latin letters or digits.")
        if Project.objects.filter(slug=slug).exists():
            raise forms.ValidationError(f"There is already a project “{slug}”.")
        return slug


class RoleForm(forms.Form):
    role = forms.ChoiceField(choices=Role.choices)


class InviteForm(RoleForm):
    note = forms.CharField(label="For whom", max_length=100, required=False)


class AddMemberForm(RoleForm):
    username = forms.CharField(max_length=150)

    field_order = ["username", "role"]

    def clean_username(self) -> User:
        try:
            user = accounts.named(self.cleaned_data["username"])
        except NotFoundError as error:
            raise forms.ValidationError(f"{error} Invite them instead.") from None
        if not user.is_active:
            raise forms.ValidationError("That account has been removed.")
        return user


class TokenForm(forms.Form):
    name = forms.CharField(label="What it is for", max_length=100)


class ResumeForm(forms.Form):
    token_budget = forms.IntegerField(
        label="New budget, with what is spent", min_value=1, max_value=MAX_COUNT, required=False
    )


class ImportForm(forms.Form):
    file = forms.FileField(allow_empty_file=True, help_text="JSON Lines or a JSON list.")
    without_labels = forms.BooleanField(
        label="Leave out the file's labels, so that its traces are labelled afresh", required=False
    )
    format = forms.ChoiceField(
        choices=[("", "Tell from the content"), *((k, v.title) for k, v in READERS.items())],
        required=False,
    )
    split = forms.ChoiceField(
        choices=[("", "80/10/10 by problem"), *((name, name) for name in get_args(Split))],
        required=False,
    )
    map = forms.CharField(
        label="Map fields",
        help_text="Our name, then the file's: problem=question, response=output",
        required=False,
    )
    encoding = forms.CharField(help_text="Only if it is not Unicode: cp1252", required=False)

    def clean_map(self) -> dict[str, str]:
        try:
            return parse_mapping([p for p in self.cleaned_data["map"].split(",") if p.strip()])
        except InvalidError as error:
            raise forms.ValidationError(str(error)) from None

    def options(self) -> ImportOptions:
        data: dict[str, Any] = self.cleaned_data
        return ImportOptions(
            format=data["format"] or None,
            encoding=data["encoding"] or None,
            mapping=data["map"],
            split=data["split"] or None,
            without_labels=data["without_labels"],
        )

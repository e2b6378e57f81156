"""The pages that start a pre-label run, and generate traces."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from django import forms
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods
from msgspec.structs import asdict

from annotate.accounts.access import access_for
from annotate.errors import ConflictError, InvalidError, NotFoundError
from annotate.formats.json_values import convert
from annotate.formats.records import Split
from annotate.models import Job, ModelServer, Project, Role
from annotate.models.suggestions import COMBINED
from annotate.options import as_query
from annotate.prelabels import site, sources, trials
from annotate.prelabels.config import build_config
from annotate.prelabels.generation import GenerationPlan, GenerationScope
from annotate.prelabels.recommendations import Recommender
from annotate.prelabels.runs import MAX_COUNT, RunPlan, RunScope
from annotate.prelabels.trials import TrialChoices
from annotate.projects import settings
from annotate.quality.statistics import SMALL_PROJECT
from annotate.traces.search import Filter
from annotate.views import editing
from annotate.views.forms import fingerprint_of, options
from annotate.views.request import SignedInRequest, filter_in, posted
from annotate.views.struct_forms import form_fields
from inference.generation import Sampling
from inference.labellers.registry import LABELLERS


class ServerField(forms.ModelChoiceField[ModelServer]):
    def label_from_instance(self, obj: ModelServer) -> str:
        return f"{obj.name} ({obj.model})"


def _model_fields(*, is_optional: bool = False) -> dict[str, forms.Field]:
    return {
        "server": ServerField(
            ModelServer.objects.order_by("name"),
            label="Model",
            empty_label="none" if is_optional else None,
            required=not is_optional,
        ),
        "token_budget": forms.IntegerField(
            label="Stop at this many tokens", min_value=1, max_value=MAX_COUNT, required=False
        ),
    }


def _setting_fields(shape: type) -> dict[str, forms.Field]:
    """The settings that have a title are offered. Their Struct checks the bounds."""
    fields = form_fields(shape, only_titled=True, with_help=True, required=True)
    for field in fields.values():
        field.required &= field.initial not in (None, "", [])
    return fields


@contextmanager
def _errors_on(form: forms.Form) -> Iterator[None]:
    try:
        yield
    except (InvalidError, ConflictError) as error:
        form.add_error(None, str(error))


def _confirmed_count(request: SignedInRequest) -> int | None:
    """The size of the estimate that the page showed."""
    return convert(request.POST["shown_count"], int) if "shown_count" in request.POST else None


class RunForm(forms.Form):
    """A labeller's own fields come from its settings."""

    limit = forms.IntegerField(
        label="At most this many traces", min_value=1, max_value=MAX_COUNT, required=False
    )
    unlabelled_only = forms.BooleanField(label="Leave out labelled traces", required=False)
    labelled_only = forms.BooleanField(
        label="Only the labelled traces, to compare it with an earlier run", required=False
    )
    automatic = forms.BooleanField(
        label="Also run it on traces that are imported later", required=False
    )

    def __init__(self, project: Project, method: str, data: Any = None) -> None:
        super().__init__(data)
        self.project, self.method, self.labeller = project, method, LABELLERS[method]
        own = _setting_fields(self.labeller.settings)
        runs = sources.listed(project)[::-1] if self.labeller.builds_on else []
        self.others = [run for run in runs if run.method not in (method, COMBINED)]
        for at, name in enumerate(self.labeller.builds_on):
            own[name] = forms.ChoiceField(
                label=("First source", "Second source")[at],
                choices=[(run.name, run.title) for run in self.others],
            )
            usual = [run for run in self.others if run.method == name] + self.others[at:]
            self.initial[name] = usual[0].name if usual else None
        self.setting_names = list(own)
        self.fields |= own
        if self.labeller.takes_model:
            self.fields |= _model_fields(is_optional=self.labeller.model_is_optional)
        if "prompt" in self.labeller.settings.__struct_fields__:
            self.fields["judge_prompt"] = settings.SETTINGS["judge_prompt"].form_field()
            self.initial["judge_prompt"] = settings.settings_of(project)["judge_prompt"]

    def start_from(self, tried: TrialChoices | None) -> dict[str, str]:
        """Fill in a trial's choices. Return the stored prompt that the form's is an edit of."""
        base = self.initial.get("judge_prompt")
        if tried and not self.is_bound:
            self.initial.update(tried.config.settings, server=tried.config.server_id)
            self.initial.update(asdict(tried.scope))
            if edit := tried.prompt_edit():
                base, self.initial["judge_prompt"] = edit
        return {"judge_prompt": base} if base else {}

    def inputs(self) -> list[forms.BoundField]:
        names = ["server", *self.setting_names, "limit", "token_budget"]
        return [self[n] for n in names if n in self.fields and self[n].widget_type != "checkbox"]

    def checkboxes(self) -> list[forms.BoundField]:
        names = [*self.setting_names, "labelled_only", "unlabelled_only", "automatic"]
        return [self[name] for name in names if self[name].widget_type == "checkbox"]

    def lacks_checklist(self) -> bool:
        reads_it = "checklist" in self.labeller.settings.__struct_fields__
        return reads_it and not self.project.checklist

    def lacks_sources(self) -> bool:
        return len(self.others) < len(self.labeller.builds_on)

    def plan(self, where: Filter) -> RunPlan:
        data = self.cleaned_data
        chosen = {name: data[name] for name in self.setting_names}
        if "judge_prompt" in data:
            chosen["prompt"] = settings.judge_prompt_from(data["judge_prompt"])
        config = build_config(self.project, self.method, chosen, data.get("server"))
        scope = RunScope(
            **{name: data[name] for name in RunScope.__struct_fields__ if name in data}
        )
        scope.where = where
        return RunPlan(self.project, config, scope)


@require_http_methods(["GET", "POST"])
def prelabels(request: SignedInRequest, slug: str) -> HttpResponse:
    """A run starts only from the page that has just shown what those very choices cost."""
    access = access_for(request.user, slug, Role.RESEARCHER)
    if "sources" in request.GET:
        measured = sources.sources_of(access.project, with_auroc=False)
        return render(request, "sources/list.html", {"access": access, "sources": measured})
    is_large = access.project.annotations.all()[SMALL_PROJECT:].exists()
    tried = _earlier_choices(access.project, request.GET)
    where = tried.scope.where if tried else filter_in(request.GET)
    context: dict[str, Any] = {
        "access": access,
        "where": as_query(where),
        # Too slow to wait for in a large project, whose page fetches it afterwards.
        "sources": None if is_large else sources.sources_of(access.project, with_auroc=False),
    }
    method = tried.config.method if tried else request.GET.get("method")
    if method is None:
        return render(request, "project/prelabels.html", context | _methods(access.project))
    if method not in LABELLERS:
        raise NotFoundError(f"There is no such method. Choose from {', '.join(LABELLERS)}.")
    form, estimate, choices = RunForm(access.project, method, posted(request)), None, ""
    form.initial["server"] = request.GET.get("server")
    edit = editing.merge(form, form.start_from(tried))
    if form.is_valid():
        with _errors_on(form):
            plan, choices = form.plan(where), fingerprint_of(form)
            with _errors_on(form):  # a refusal still shows the cost as it is now
                if job := _start(request, form, plan, choices):
                    return redirect("job", slug, job.pk)
            estimate = plan.estimate()
    context |= {
        "may_run_code": site.current().run_code,
        "form": form,
        "edit": edit,
        "estimate": estimate,
        "choices": choices,
        "has_servers": ModelServer.objects.exists(),
    }
    return render(request, "project/prelabels.html", context, status=edit.status)


def _methods(project: Project) -> dict[str, Any]:
    recommender = Recommender(project)
    others = {name: each for name, each in LABELLERS.items() if name not in recommender.reasons}
    return {"recommended": recommender.recommendations(), "others": others}


def _earlier_choices(project: Project, query: QueryDict) -> TrialChoices | None:
    if "like_source" not in query:
        return trials.choices_tried(project, query.get("like", ""))
    run = sources.find(project, convert(query["like_source"], int))
    return trials.choices_of(run, labelled_only="labelled_only" in query)


def _start(request: SignedInRequest, form: RunForm, plan: RunPlan, choices: str) -> Job | None:
    """Act on the button that was pressed. Start carries the choices whose cost was shown."""
    if "trial" in request.POST:
        return trials.start(plan, request.user)
    if "start" not in request.POST or (plan.config.spec and request.POST["start"] != choices):
        return None
    prompt = form.cleaned_data["judge_prompt"] if "judge_prompt" in form.changed_data else None
    return plan.start_confirmed(request.user, _confirmed_count(request), prompt)


class GenerationForm(forms.Form):
    instruction = forms.CharField(
        label="Instruction to add after each problem",
        widget=forms.Textarea(attrs={"rows": 2}),
        initial=Sampling().instruction,
        required=False,
    )
    limit = forms.IntegerField(
        label="At most this many problems", min_value=1, max_value=MAX_COUNT, required=False
    )
    split = forms.ChoiceField(choices=options("all", get_args(Split)), required=False)
    without_traces = forms.BooleanField(label="Only problems with no trace yet", required=False)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.fields |= _setting_fields(Sampling) | _model_fields()

    def plan(self, project: Project) -> GenerationPlan:
        data = dict(self.cleaned_data)
        data["split"] = data["split"] or None
        data["instruction"] = data["instruction"].replace("\r\n", "\n")
        sampling = convert({name: data[name] for name in Sampling.__struct_fields__}, Sampling)
        problems = GenerationScope(
            **{name: data[name] for name in GenerationScope.__struct_fields__}
        )
        return GenerationPlan(project, sampling, problems, data["server"].spec, data["server"].pk)


@require_http_methods(["GET", "POST"])
def generate(request: SignedInRequest, slug: str) -> HttpResponse:
    """The job starts only from the page that has just shown what those very choices cost."""
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = GenerationForm(posted(request))
    context = {
        "access": access,
        "form": form,
        "has_servers": ModelServer.objects.exists(),
        "has_problems": access.project.problems.exists(),
    }
    if form.is_valid():
        with _errors_on(form):
            plan, choices = form.plan(access.project), fingerprint_of(form)
            if request.POST.get("start") == choices:
                with _errors_on(form):
                    job = plan.start(request.user, confirmed_count=_confirmed_count(request))
                    return redirect("job", slug, job.pk)
            context |= {"estimate": plan.estimate(), "choices": choices}
    return render(request, "project/generate.html", context)

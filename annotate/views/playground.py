"""The page on which a researcher pastes a solution, and sees which steps the model trusts."""

from typing import Any, NamedTuple, get_args

from django import forms
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from annotate.accounts.access import access_for
from annotate.errors import UserError
from annotate.models import Project, Role
from annotate.reward_models import registry, scorer_client
from annotate.reward_models.scorer_schemas import ScoreItem, ScoreReply, ScoreRequest
from annotate.views.request import SignedInRequest
from inference.reward.protocol import Aggregation


class PlaygroundForm(forms.Form):
    problem = forms.CharField(widget=forms.Textarea({"rows": 3}))
    response = forms.CharField(
        label="Solution",
        widget=forms.Textarea({"rows": 10}),
        help_text="It is split into steps as the project's settings say. Nothing is stored.",
    )
    answer = forms.CharField(label="Reference answer, if you have it", required=False)
    version = forms.TypedChoiceField(label="Model", coerce=int)
    aggregation = forms.ChoiceField(
        label="Reward",
        required=False,
        choices=[("", "What suits the model"), *((name, name) for name in get_args(Aggregation))],
    )

    def __init__(self, project: Project, data: Any, wanted: str | None) -> None:
        in_use = project.model_in_use.number if project.model_in_use else None
        super().__init__(data, initial={"version": wanted or in_use})
        self.numbers = list(registry.versions_of(project).values_list("number", flat=True))
        self.fields["version"].choices = [  # type: ignore[attr-defined]
            (each, f"v{each}, in use" if each == in_use else f"v{each}") for each in self.numbers
        ]

    def score_request(self) -> ScoreRequest:
        given = self.cleaned_data
        # A browser sends each line end as CR LF, which no model was trained on.
        problem, response = (given[name].replace("\r\n", "\n") for name in ("problem", "response"))
        item = ScoreItem(problem, response=response, answer=given["answer"])
        return ScoreRequest([item], given["version"], given["aggregation"] or None)


class StepRow(NamedTuple):
    text: str
    score: float | None
    is_flagged: bool


@require_http_methods(["GET", "POST"])
def try_it(request: SignedInRequest, slug: str) -> HttpResponse:
    access, sent = access_for(request.user, slug, Role.RESEARCHER), request.method == "POST"
    form = PlaygroundForm(
        access.project, request.POST if sent else None, request.GET.get("version")
    )
    context: dict[str, Any] = {"access": access, "form": form}
    if form.is_valid():
        try:
            context |= _shown(scorer_client.score(access.project, form.score_request()))
        except UserError as error:
            form.add_error(None, str(error).removeprefix("items[0]: "))
    return render(request, "models/try.html", context)


def _shown(reply: ScoreReply) -> dict[str, Any]:
    [scored] = reply.items
    rows = [
        StepRow(text, score, score is not None and score < reply.threshold)
        for text, score in zip(scored.steps or (), scored.scores, strict=True)
    ]
    first_doubt = next((number for number, row in enumerate(rows, 1) if row.is_flagged), None)
    return {"reply": reply, "scored": scored, "rows": rows, "first_doubt": first_doubt}

"""All that has happened to a trace, for a reviewer to read."""

from datetime import datetime
from typing import NamedTuple

from annotate.models import Annotation, Import, Trace
from inference.labellers.protocol import ABSTENTIONS


class History(NamedTuple):
    # Oldest first, each with who made it and when.
    annotations: list[tuple[Annotation, str, datetime]]
    # Who has it open, or skipped it.
    assignments: list[tuple[str, str]]
    # A source's title, and what it said of the whole trace.
    machines: list[tuple[str, str]]
    imports: list[Import]


def history_of(trace: Trace) -> History:
    annotations = trace.annotations.select_related("annotator__user").order_by("pk")
    handed_out = trace.assignments.filter(state__in=("open", "skipped"))
    suggestions = trace.suggestions.select_related("run").defer("transcripts").order_by("pk")
    imports = Import.objects.filter(pk__in=trace.sightings.values("last_import"))
    return History(
        [(each, each.annotator.shown_name, each.made_at or each.stored_at) for each in annotations],
        [(a.annotator.shown_name, a.state) for a in handed_out.select_related("annotator__user")],
        [
            (
                each.run.title,
                f"Abstained: {ABSTENTIONS[each.abstention]}."
                if each.abstention
                else each.evidence.summary,
            )
            for each in suggestions
        ],
        list(imports.select_related("user").defer("report").order_by("pk")),
    )


def usernames_in(trace: Trace) -> dict[str, str]:
    """Return the username behind each pseudonym."""
    accounts = trace.annotations.filter(annotator__user__isnull=False)
    return dict(accounts.values_list("annotator__name", "annotator__user__username"))

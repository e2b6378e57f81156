"""All that an annotator may see of a trace: no record id, no meta but tools, no one's ratings."""

from collections.abc import Iterable
from typing import Any, cast

import msgspec
from django.urls import reverse
from msgspec import Struct

from annotate import sql
from annotate.annotation.hints import Hints, hints_for
from annotate.annotation.validation import asked_mode
from annotate.formats.images import is_remote
from annotate.formats.records import Mode, References, StepKind
from annotate.models import Assignment, Problem, Trace, TraceText
from inference.tool_calls import listed_tools

_TRACE_WITH_TEXT = """
    SELECT {columns}, (
        SELECT meta FROM annotate_sourcerecord
        WHERE trace_id = t.id AND (meta LIKE %s OR meta LIKE %s) ORDER BY id LIMIT 1
    ) FROM annotate_trace t
    JOIN annotate_tracetext body ON body.trace_id = t.id
    JOIN annotate_problem problem ON problem.id = t.problem_id
    WHERE t.id = %s
"""


class AnnotatorTrace(Struct):
    """`kinds`, `alternatives`, `agents` and `step_images` have one entry a step.

    An agent is a sub-agent's name, and empty for the main one. `images` are the problem's. Each is
    a path on this site, or else a remote address that was never fetched.
    """

    id: str
    problem: str
    steps: list[str]
    kinds: list[StepKind]
    alternatives: list[tuple[str, ...]]
    answer: str | None
    reference_solution: str | None
    images: list[str]
    step_images: list[list[str]]
    agents: list[str]
    tools: list[Any]


def trace_for_annotator(assignment: Assignment) -> tuple[AnnotatorTrace, Hints]:
    """Return what the annotator is shown, and record which sources that includes."""
    parameters = ['%"tools"%', '%"functions"%', assignment.trace_id]
    [(trace, text, problem, meta)] = sql.fetch_models(
        _TRACE_WITH_TEXT, parameters, t=Trace, body=TraceText, problem=Problem
    )
    assignment.trace, trace.text, trace.problem = trace, text, problem
    tools = listed_tools(msgspec.json.decode(meta)) if meta else []
    if meta and not tools:  # this record only has the word, and a later one may have the tools
        metas = trace.source_records.order_by("pk").values_list("meta", flat=True)
        tools = next(filter(None, map(listed_tools, metas)), [])
    return _shown_trace(assignment, trace, tools), hints_for(assignment, trace)


def image_url(slug: str, trace_id: str, image: str) -> str:
    """A remote address is returned as it is. It is to be shown as text, and never loaded."""
    return image if is_remote(image) else reverse("api:image", args=[slug, trace_id, image])


def mode_of(assignment: Assignment, trace: AnnotatorTrace) -> Mode:
    return asked_mode(cast(Mode, assignment.mode), trace.kinds)


def why_archived(trace: Trace) -> str:
    is_split = trace.cut_from_id or trace.recuts.exists()
    what = "split into other steps" if is_split else "archived"
    return f"This trace has been {what}. Your work on it is kept, but is not used as a label."


def _shown_trace(assignment: Assignment, trace: Trace, tools: list[Any]) -> AnnotatorTrace:
    project, steps = assignment.annotator.project, trace.text.steps
    references = trace.references if project.show_references else References()

    def urls(images: Iterable[str]) -> list[str]:
        return [image_url(project.slug, trace.digest, image) for image in images]

    return AnnotatorTrace(
        id=trace.digest,
        problem=trace.problem.text,
        steps=[step.text for step in steps],
        kinds=[step.kind for step in steps],
        alternatives=[step.alternatives for step in steps],
        answer=references.answer,
        reference_solution=references.reference_solution,
        images=urls(trace.problem.images or ()),
        step_images=[urls(step.images) for step in steps],
        agents=[step.agent for step in steps],
        tools=tools,
    )

"""`outcomes` and `checklist`: one verdict on a whole response."""

from collections.abc import Iterator

from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.exports.training_data.common import UNGRADED, on_sound_problem, whole_response
from annotate.formats.records import Json, LabelSource, TraceRecord
from annotate.labels import resolution
from annotate.traces.trees import is_right
from inference.criteria import score_of
from inference.evidence import Check
from inference.grading.grader import Grader


class Outcomes(Exporter):
    title = "Outcomes"
    description = "For an outcome reward model: each response, and whether its answer is right."

    def rows(self, context: ExportContext) -> Iterator[Json]:
        with Grader() as grader:
            for trace in context.traces():
                has_response = any(step.takes_rating for step in trace.steps or ())
                if not (has_response and on_sound_problem(trace, context)):
                    continue
                label = is_right(trace, grader.grade)
                context.count_dropped(UNGRADED, label is None)
                if label is not None:
                    context.count([trace], None)
                    yield whole_response(trace, context) | {"label": label}


class Checklist(Exporter):
    title = "Checklist"
    description = "Each response with the answers to the project's checklist, and a weighted score."
    handled_remarks = ("checks",)

    def rows(self, context: ExportContext) -> Iterator[Json]:
        for trace in context.traces():
            answers = _answers(trace, context.options.machine_labels)
            if not (answers and on_sound_problem(trace, context)):
                continue
            for name, source, checks in answers:
                context.count([trace], source, is_named=True)
                yield whole_response(trace, context) | {
                    "score": score_of(checks),
                    "checks": checks,
                    "answered_by": name,
                    "label_source": source,
                    "trace_id": trace.trace_id,
                }


def _answers(trace: TraceRecord, machine: str) -> list[tuple[str, LabelSource, list[Check]]]:
    by_people: list[tuple[str, LabelSource, list[Check]]] = [
        (each.annotator, "assisted" if each.suggested_by else "human", each.checks)
        for each in resolution.opinions(trace.annotations)
        if each.checks and each.finish != "bad_problem"
    ]
    return by_people or [
        (machine, "machine", each.evidence.checks)
        for each in trace.suggestions
        if each.source == machine and each.evidence and each.evidence.checks
    ]

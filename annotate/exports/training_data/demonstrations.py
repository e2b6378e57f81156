"""`next-step` and `reverse-curriculum`: sound traces, cut short for a model to carry on."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from annotate.exports.context import ExportContext
from annotate.exports.training_data.common import SoundTraceExporter, prompt_of
from annotate.formats.records import Json, TraceRecord, given_answer
from inference.grading.grader import Grader


class NextStep(SoundTraceExporter):
    title = "Next step"
    description = "For Supervised RL: the start of a correct trace, and the step that follows."

    def rows(self, context: ExportContext) -> Iterator[Json]:
        """As in Supervised RL, N steps give N - 1 rows."""
        for trace, starts in _sound(self, context):
            steps = trace.steps or []
            context.count_dropped("traces of one step left out", len(starts) == 1)
            for at in starts[1:]:
                row = {"prompt": prompt_of(trace.problem, steps[:at]), "next_step": steps[at].text}
                yield context.row(row | {"depth": at}, trace.label_source, trace)


class ReverseCurriculum(SoundTraceExporter):
    title = "Reverse curriculum"
    description = "For RL in stages: correct traces to complete, from nearly finished to empty."

    stages: Annotated[int, Meta(ge=2, le=100, description="the number of stages")] = 5

    def rows(self, context: ExportContext) -> Iterator[Json]:
        """Stage 1 leaves one step to write, and the last stage all."""
        stages = self.stages
        for trace, starts in _sound(self, context):
            answer = trace.references.answer or given_answer(trace.steps or [], trace.final_answer)
            context.count_dropped("traces left out, as they have no answer to reward", not answer)
            for stage in range(1, stages + 1) if answer else ():
                given = (len(starts) - 1) * (stages - stage) // (stages - 1)
                row = {
                    "prompt": prompt_of(trace.problem, (trace.steps or [])[: starts[given]]),
                    "answer": answer,
                    "stage": stage,
                    "steps_given": given,
                    "steps_left": len(starts) - given,
                }
                yield context.row(row, trace.label_source, trace)


def _sound(
    exporter: SoundTraceExporter, context: ExportContext
) -> Iterator[tuple[TraceRecord, list[int]]]:
    """Each comes with the indexes of the steps that the model wrote."""
    with Grader() as grader:
        for trace in exporter.candidates(context):
            starts = [at for at, step in enumerate(trace.steps or ()) if step.takes_rating]
            if starts and exporter.is_sound(trace, context, grader):
                yield trace, starts

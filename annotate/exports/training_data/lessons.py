"""`lessons`: demonstrations, then mistakes by their kind, then what a model distils from both."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Annotated

import msgspec
from msgspec import Meta

from annotate.errors import InvalidError, NotFoundError
from annotate.exports.context import ExportContext
from annotate.exports.training_data.common import (
    SoundTraceExporter,
    StoredName,
    correction_in,
    notes_by_step,
    ratings_of,
    texts_of,
)
from annotate.formats.records import Json, TraceRecord
from annotate.models import ModelServer, Project
from inference.distillation import Kind, Teacher, distil, example_of
from inference.grading.grader import Grader

_NO_KIND = "Not given"
# A model is shown so many examples of a kind, and asked of the commonest kinds only.
_EXAMPLES, _KINDS, _SKILLS = 6, 30, 3


class Lessons(SoundTraceExporter):
    title = "Lessons"
    description = (
        "Correct traces, and mistakes with their corrections, which a model can sum up as advice."
    )
    handled_remarks = ("comment", "error_kind", "alternatives")

    server: Annotated[
        StoredName,
        Meta(
            title="Model that distils the lessons (snapshots only)",
            description="the model server that distils them",
        ),
    ] = ""

    @classmethod
    def choices(cls, project: Project) -> dict[str, list[tuple[str, str]]]:
        servers = ModelServer.objects.order_by("name").values_list("name", "name")
        return {"server": [("", "no model"), *servers]}

    def teacher(self) -> Teacher | None:
        if not self.server:
            return None
        if (server := ModelServer.objects.filter(name=self.server).first()) is None:
            raise NotFoundError(f"There is no model server “{self.server}”. An admin can add one.")
        return Teacher(server.spec)

    def check(self, context: ExportContext) -> None:
        if self.server and not context.teacher:
            raise InvalidError(
                "A model takes too long for a download. Keep this as a snapshot instead."
            )

    def rows(self, context: ExportContext) -> Iterator[Json]:
        rows = _grouped(self, context)
        return _with_distilled(rows, context, context.teacher) if context.teacher else rows


def _with_distilled(
    rows: Iterator[Json], context: ExportContext, teacher: Teacher
) -> Iterator[Json]:
    shown: dict[str | None, list[str]] = defaultdict(list)
    for row in rows:
        examples = shown[row["error_kind"]]
        if len(examples) < _EXAMPLES * (1 if row["error_kind"] else _SKILLS):
            examples.append(_as_example(row))
        yield row
    if shown:
        yield from _distilled(context, teacher, shown)


def _grouped(exporter: Lessons, context: ExportContext) -> Iterator[Json]:
    """Mistakes wait on disk, so that memory does not grow with the project."""
    places: dict[str, array[int]] = defaultdict(lambda: array("q"))
    with Grader() as grader, TemporaryFile() as spool:
        for trace in exporter.candidates(context):
            if trace.steps and exporter.is_sound(trace, context, grader):
                yield context.row(
                    _lesson("demonstration", trace, texts_of(trace)), trace.label_source, trace
                )
            for row in _mistakes(trace, context):
                places[row["error_kind"]].append(spool.tell())
                counted = context.row(row, trace.label_source, trace)
                spool.write(msgspec.json.encode(counted) + b"\n")
        for kind in sorted(places, key=lambda kind: (kind == _NO_KIND, -len(places[kind]), kind)):
            for place in places[kind]:
                spool.seek(place)
                yield msgspec.json.decode(spool.readline())


def _mistakes(trace: TraceRecord, context: ExportContext) -> Iterator[Json]:
    """After the first error, only a step that someone remarked on is a mistake of its own."""
    texts, ratings, noted = texts_of(trace), ratings_of(trace, context), notes_by_step(trace)
    for at, rating in enumerate(ratings):
        notes = noted[at + 1]
        others = [each for note in notes for each in note.alternatives if not each.flagged]
        sound = [texts[at]] * (rating == 1) + [each.text for each in others if each.rating == 1]
        written = correction_in(notes)
        kinds = Counter(note.error_kind for note in notes if note.error_kind)
        comment = next((note.comment for note in notes if note.comment), None)
        wrong: dict[str, tuple[str, str | None]] = {
            each.text: (_NO_KIND, None) for each in others if each.rating == -1
        }
        if rating == -1 and (at == ratings.index(-1) or kinds or comment or written):
            wrong[texts[at]] = (kinds.most_common(1)[0][0] if kinds else _NO_KIND, comment)
        for text, (kind, said) in wrong.items():
            yield _lesson("mistake", trace, texts[:at]) | {
                "error_kind": kind,
                "wrong_step": text,
                "comment": said,
                "correction": written or next((each for each in sound if each != text), None),
            }


def _lesson(kind: str, trace: TraceRecord, steps: list[str]) -> Json:
    blank = dict.fromkeys(("error_kind", "wrong_step", "comment", "correction"))
    return {"type": kind, "problem": trace.problem, "steps": steps, **blank}


def _as_example(row: Json) -> str:
    parts = {"problem": row["problem"], "steps": "\n".join(row["steps"])}
    parts |= {"wrong_step": row["wrong_step"], "why": row["comment"], "better": row["correction"]}
    return example_of(parts)


def _distilled(
    context: ExportContext, teacher: Teacher, shown: dict[str | None, list[str]]
) -> Iterator[Json]:
    sound = shown.pop(None, [])
    groups: list[tuple[Kind, str | None, list[str]]] = [
        ("skill", None, sound[at : at + _EXAMPLES]) for at in range(0, len(sound), _EXAMPLES)
    ]
    groups += [("common_mistake", kind, shown[kind]) for kind in list(shown)[:_KINDS]]
    lessons = distil(teacher, [(kind, examples) for kind, _, examples in groups])
    for (kind, error_kind, _), lesson in zip(groups, lessons, strict=True):
        context.count_dropped("lessons left out, as the model's reply was unreadable", not lesson)
        if lesson:
            context.count((), "machine")
            yield {"type": kind, "error_kind": error_kind, **lesson, "model": teacher.spec.model}

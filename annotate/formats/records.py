"""The plain records that every format is read into and written from."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, get_args, get_type_hints

from msgspec import Meta, Struct
from msgspec.structs import replace

from inference.evidence import Check, Evidence, Transcript
from inference.final_answer import final_answer

Rating = Literal[1, 0, -1]
Ratings = list[Rating | None]
Mode = Literal["first_error", "every_step"]
Finish = Literal["complete", "partial", "give_up", "bad_problem"]
Split = Literal["train", "validation", "test"]
# `other` is a block of a type that we don't know, kept as its JSON.
StepKind = Literal[
    "reasoning", "thinking", "tool_call", "observation", "user_turn", "system", "other"
]
Mark = Literal["exploration", "corrected_later"]
Marks = list[Mark | None]
LabelSource = Literal["human", "assisted", "machine"]
# Why an annotation was made, if not as ordinary work. The first three are tries at gold.
Purpose = Literal["", "practice", "screening", "gold", "ruling"]
ScoreKind = Literal["correctness", "value", "similarity"]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Milliseconds = Annotated[int, Meta(ge=0, le=10**12)]
Json = dict[str, Any]

CONTEXT_KINDS = frozenset({"observation", "user_turn", "system", "other"})
# The final answer is looked for in this many last steps.
_CLOSING_STEPS = 3


class Step(Struct, omit_defaults=True, gc=False):
    text: str
    kind: StepKind
    alternatives: tuple[str, ...] = ()
    # Names of stored images, or remote addresses. See `formats/images.py`.
    images: tuple[str, ...] = ()
    # The sub-agent whose step it is. Empty for the main agent.
    agent: str = ""

    @property
    def takes_rating(self) -> bool:
        return self.kind not in CONTEXT_KINDS


def given_answer(steps: list[Step], recorded: str | None) -> str | None:
    """Return the answer that a trace ends on: as its record says, or else as its last steps do."""
    closing = [step.text for step in steps if step.takes_rating][-_CLOSING_STEPS:]
    return recorded or final_answer("\n\n".join(closing))


class Alternative(Struct, forbid_unknown_fields=True):
    """Other text for a step. With source `human` it is the annotator's own correction."""

    text: str
    rating: Rating | None = None
    flagged: bool = False
    source: Literal["model", "human"] = "model"


@dataclass(frozen=True)
class NoteField:
    """Lets annotators set a field of `StepNote`: a bool as a flag, a str as a text.

    From it come its key and button on the labelling screen, its place on a trace's page, and its
    count in the report of an export that leaves it out.
    """

    title: str
    # One that is not in `KEYS` of static/js/label/input.js. Every letter is taken; ";" is not.
    key: str
    # The words on its button.
    action: str
    # What an export's report calls several of them.
    plural: str
    # The symbol before a flag that is set, and the message that follows setting it.
    sign: str = ""
    message: str = ""
    # It is kept, but labels and exports use it only while the step is rated incorrect.
    is_about_error: bool = False


class StepNote(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What an annotator says of one step beside its rating. Steps count from 1."""

    step: Annotated[int, Meta(ge=1)]
    comment: Annotated[str, NoteField("Comment", "m", "comment", "comments")] = ""
    error_kind: Annotated[
        str, NoteField("Kind", "t", "kind of error", "kinds of error", is_about_error=True)
    ] = ""
    flagged: Annotated[
        bool, NoteField("Unclear", "f", "flag as unclear", "flags on steps", sign="⚑")
    ] = False
    alternatives: list[Alternative] = []
    mark: Mark | None = None
    # The step should be cut in two, or joined to a neighbour.
    bad_split: Annotated[
        bool,
        NoteField(
            "Bad split",
            "h",
            "bad split",
            "reports of a bad split",
            sign="✂",
            message="Bad split noted. Rate on as best you can, or G gives up.",
        ),
    ] = False

    @property
    def is_empty(self) -> bool:
        return self == StepNote(self.step)

    @property
    def tags(self) -> list[str]:
        """Return what its note fields hold, in words, but for the comment."""
        values = ((each, getattr(self, name)) for name, each in NOTE_FIELDS.items())
        return [
            f"{each.sign} {each.title.lower()}".strip() if value is True else value
            for each, value in values
            if value and each is not NOTE_FIELDS["comment"]
        ]

    def without_error(self) -> "StepNote":
        """Return the note without what it says of an error: those fields, and a correction."""
        blank = StepNote(self.step)
        names = (name for name, each in NOTE_FIELDS.items() if each.is_about_error)
        rated = [each for each in self.alternatives if each.source == "model"]
        return replace(self, alternatives=rated, **{name: getattr(blank, name) for name in names})


NOTE_FIELDS = {
    name: each
    for name, annotation in get_type_hints(StepNote, include_extras=True).items()
    for each in get_args(annotation)
    if isinstance(each, NoteField)
}


class References(Struct, frozen=True):
    answer: str | None = None
    reference_solution: str | None = None


class AnnotationRecord(Struct, omit_defaults=True):
    annotator: Name
    ratings: Ratings
    finish: Finish
    notes: list[StepNote] = []
    comment: str = ""
    mode: Mode | None = None
    guidelines_version: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    active_ms: Milliseconds | None = None
    timestamp: datetime | None = None
    superseded_at: datetime | None = None
    # By format name: what that format records and the fields above do not.
    origin: dict[str, Json] = {}
    # Set where the annotator was shown other references than the trace has.
    references: References | None = None
    # The sources whose suggestions the annotator saw.
    suggested_by: list[Name] = []
    # The trace was drawn at random, and shown with no hint.
    blind: bool = False
    # A ruling gives its reason in `comment`.
    purpose: Purpose = ""
    # It is in `history` only because its annotator's work is set aside, and may count again.
    set_aside: bool = False
    checks: list[Check] = []


class GoldKey(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The first errors that count as right: steps from 1, or null for no error."""

    first_errors: Annotated[list[int | None], Meta(min_length=1)]
    explanation: Annotated[str, Meta(max_length=20_000)] = ""

    @property
    def verdict(self) -> str:
        steps = " or ".join(str(number) for number in self.first_errors if number)
        parts = [steps and f"first error at step {steps}", None in self.first_errors and "no error"]
        return ", or ".join(part for part in parts if part)


class AcceptedLabel(Struct, omit_defaults=True):
    """A machine's label that an audit let through, with what names the audit and its promise."""

    source: Name
    ratings: Ratings
    confidence: Annotated[float, Meta(ge=0, le=1)]
    max_error: Annotated[float, Meta(gt=0, lt=1)]
    pool_size: Annotated[int, Meta(ge=1, lt=2**31)]
    audit_size: Annotated[int, Meta(ge=1, lt=2**31)]
    frozen_at: datetime
    # The labels of the audit have changed and no longer support its promise, so it is not in use.
    in_doubt: bool = False
    # Set where a project's target accepted it. `max_error` is then of that project, in this mode.
    target_mode: Mode | Literal[""] = ""

    @property
    def audit(self) -> tuple[str, datetime]:
        return self.source, self.frozen_at


class SuggestionRecord(Struct, omit_defaults=True):
    source: Name
    kind: ScoreKind
    method: Annotated[str, Meta(max_length=200)] = ""
    ratings: Ratings | None = None
    scores: list[float | None] | None = None
    model: Annotated[str, Meta(max_length=500)] = ""
    settings: Json | None = None
    evidence: Evidence | None = None
    transcripts: list[Transcript] | None = None


class SourceFields(Struct):
    """A record's own id and fields, and how often one file has held it."""

    id: str | int | None = None
    meta: Json = {}
    count: Annotated[int, Meta(ge=1, lt=2**31)] = 1


class Label(Struct, omit_defaults=True):
    ratings: Ratings
    source: LabelSource
    # One entry a step, where any step has a mark.
    marks: Marks | None = None


class StepChoice(Struct):
    """What someone chose for a step in another tool, before anyone has said what it means."""

    # The name of its control on the first step, where the steps count from 0, and from 1.
    control_from_0: str
    control_from_1: str
    counts_from_0: bool
    choice: str


class TraceRecord(Struct):
    """A trace and all that is known of it. With `steps` None it is a problem alone."""

    problem: str
    steps: list[Step] | None
    references: References = References()
    final_answer: str | None = None
    # The white space before each step and after the last, where steps were cut from raw text.
    separators: list[str] | None = None
    split: Split | None = None
    seen: list[SourceFields] = []
    annotations: list[AnnotationRecord] = []
    history: list[AnnotationRecord] = []
    suggestions: list[SuggestionRecord] = []
    trace_id: str | None = None
    label: Label | None = None
    outcome: str | None = None
    is_archived: bool = False
    gold: GoldKey | None = None
    accepted: AcceptedLabel | None = None
    # The format that it was read in, if it comes from a file.
    format: str = ""
    # What a reader kept in another way than the file may have meant.
    warnings: list[str] = []
    # What its file says of the outcome. It is used only where there is no reference.
    stated_outcome: str | None = None
    # The id of the stored trace that its file named, in place of giving the text.
    attaches_to: int | None = None
    step_choices: list[StepChoice] = []
    # The problem's images.
    images: tuple[str, ...] = ()
    # The content of its images by name, from when a file is read until it is stored.
    image_files: dict[str, bytes] = {}
    # Rejects its row, for a reason that shows only beside the stored traces.
    reject: "Callable[[str], Rejection] | None" = None

    @property
    def all_images(self) -> list[str]:
        images = [*self.images]
        for step in self.steps or ():
            if step.images:
                images += step.images
        return images

    def map_images(self, change: Callable[[str], str | None]) -> None:
        """Replace each image of the problem and the steps. None drops it."""
        self.images = tuple(filter(None, map(change, self.images)))
        for step in self.steps or ():
            step.images = tuple(filter(None, map(change, step.images)))

    @property
    def label_source(self) -> LabelSource | None:
        return self.label.source if self.label else None


class Rejection(Struct, omit_defaults=True):
    line: int
    reason: str
    file: str | None = None


# All that people add to their ratings.
REMARKS = frozenset({*NOTE_FIELDS, "alternatives", "checks"})


def dropped_remarks(
    annotations: Iterable[AnnotationRecord], kept: Collection[str]
) -> dict[str, int]:
    """Count the `REMARKS` that a format has no place for, under the words of its report."""
    if not (noted := [each for each in annotations if each.notes or each.comment or each.checks]):
        return {}
    notes = [note for each in noted for note in each.notes]
    counts = {name: sum(bool(getattr(note, name)) for note in notes) for name in NOTE_FIELDS}
    counts["comment"] += sum(bool(each.comment) for each in noted)
    counts["alternatives"] = sum(len(note.alternatives) for note in notes)
    counts["checks"] = sum(len(each.checks) for each in noted)
    words = {name: each.plural for name, each in NOTE_FIELDS.items()}
    words |= {"alternatives": "corrections and alternatives", "checks": "answers to the checklist"}
    return {f"{words[name]} left out": n for name, n in counts.items() if n and name not in kept}

"""The machine suggestions that an annotator is shown, and the record of which ones they have seen.

A blind assignment is shown none. Reviewers can also read suggestions on a trace's own pages, and
what they then say of that trace is assisted, not blind.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, cast

import msgspec
from django.db import connection
from msgspec import Struct

from annotate import sql
from annotate.annotation.validation import asked_mode
from annotate.combined.inputs import Layout, is_right, opinion_of, reveals_reference, source_key
from annotate.db import write_transaction
from annotate.formats.records import Mode, Ratings, ScoreKind, SuggestionRecord
from annotate.models import (
    Annotator,
    Assignment,
    Project,
    SeenSuggestion,
    Suggestion,
    SuggestionRun,
    Trace,
    User,
)
from annotate.models.suggestions import COMBINED, REWARD_MODEL
from annotate.queue import draws
from inference.evidence import Transcript
from inference.grading.quick import quick_grade
from inference.labellers.protocol import DISPUTED
from inference.labellers.registry import LABELLERS
from training.combined import Combiner, TraceOpinions

Order = Project.Order

WRONG_ANSWER = "Every step is rated sound, but the final answer does not match the reference."
# A list of the safe ones, so that a new labeller or an imported source starts out hidden.
_WITHOUT_REFERENCE = [name for name, each in LABELLERS.items() if each.ignores_reference]
_NO_EVIDENCE = "Its evidence is hidden, because it may give the reference away."
_DISAGREE = "The machines disagree on this trace."
_WHAT_COMES_FIRST: dict[str, str] = {
    Order.AUTO: "Traces that may hold an error, and that the machines are unsure of, come first.",
    Order.UNCERTAIN: "Traces that the machines are unsure of come first.",
    Order.ERRORS: "Traces that are likely to hold an early error come first.",
    Order.CONVINCING: "Traces that may have fooled the machines come first.",
}
_SUGGESTIONS = f"""
    SELECT {{columns}}, s.transcripts IS NOT NULL, v.id IS NOT NULL FROM annotate_suggestion s
    JOIN annotate_suggestionrun r ON r.id = s.run_id
    LEFT JOIN annotate_modelversion v ON v.run_id = r.id
    WHERE s.trace_id = %s AND r.method <> '{COMBINED}' ORDER BY r.id
"""
_COMBINER = f"""
    SELECT raw_combiner, EXISTS (
        SELECT 1 FROM annotate_suggestionrun
        WHERE project_id = %(project)s AND method = '{COMBINED}' AND NOT is_shown)
    FROM annotate_combinedfit WHERE project_id = %(project)s
"""


class Hint(Struct):
    """One source's suggestion. `ratings`, `scores` and `notes` have one entry a step."""

    source: str
    title: str
    kind: ScoreKind
    ratings: Ratings
    scores: list[float | None]
    notes: list[str | None]
    summary: str
    has_transcripts: bool


class Hints(Struct, omit_defaults=True):
    """`prefilled` is the combined estimate of the `suggestions`, and null at the `disputed` steps.

    `confidence` is its chance that each step is sound or, until it is calibrated, the reward
    model's. `look_at` is the number of the step that it is least sure of. With `focus` only that
    step needs a rating.
    """

    suggestions: list[Hint] = []
    prefilled: Ratings = []
    disputed: list[int] = []
    why: str = ""
    answer_is_wrong: bool = False
    confidence: list[float | None] = []
    look_at: int | None = None
    focus: bool = False

    @property
    def has_transcripts(self) -> bool:
        return any(hint.has_transcripts for hint in self.suggestions)


class ShownEstimate(Struct):
    """What `Assignment.estimate` holds. It has no chances until the estimate is calibrated."""

    ratings: Ratings
    scores: list[float | None] | None = None
    error_chance: float | None = None


def hints_for(assignment: Assignment, trace: Trace) -> Hints:
    """Return the hints, and record on the assignment which sources they show."""
    # A held-out trace may have been handed out just before the project's first model came.
    is_held_out = trace.problem.split != "train" and draws.has_blind_set(
        assignment.annotator.project
    )
    if assignment.is_blind or (is_held_out and not (assignment.shown or assignment.purpose)):
        return Hints()
    hints = Hints(answer_is_wrong=has_wrong_answer(assignment, trace))
    hints.look_at, hints.focus = assignment.pointed_step, assignment.is_focused
    project, rows = assignment.annotator.project, _suggestions(assignment)
    is_submitted = assignment.state == Assignment.State.SUBMITTED
    combiner, is_hidden = _combiner_of(project) if rows else (Combiner(), False)
    if is_hidden and not is_submitted:
        return hints
    shown = {
        key: row
        for key, row in rows.items()
        if not row.abstention and (project.show_references or not reveals_reference(row.run))
    }
    estimate = None
    if is_submitted and assignment.estimate:
        estimate = msgspec.convert(assignment.estimate, ShownEstimate)
    elif shown:
        estimate = _estimate(combiner, shown, assignment, trace)
    if shown and estimate:
        _fill_in(hints, shown, estimate, trace, project)
        if not is_submitted:
            _record_shown(assignment, [hint.source for hint in hints.suggestions], estimate)
    disputes = (
        row.evidence.summary if _may_quote(row.run, project) else _DISAGREE
        for row in rows.values()
        if row.abstention == DISPUTED
    )
    hints.why = next(disputes, "") or _why_chosen(assignment, estimate, hints.answer_is_wrong)
    return hints


def has_wrong_answer(assignment: Assignment, trace: Trace) -> bool:
    """Whether the annotator may be told so. Where references are hidden, they may not."""
    if assignment.is_blind or not assignment.annotator.project.show_references:
        return False
    if not trace.outcome and (reference := trace.references.answer):
        # No worker has graded it yet, but most answers take no time.
        return quick_grade(trace.text.given_answer, reference) == "wrong"
    return trace.outcome == "wrong"


def transcripts_for(assignment: Assignment, step: int) -> list[tuple[str, list[Transcript]]]:
    """Return, by source, what was written of the trace or from the nearest prefixes to a step."""
    shown = Suggestion.objects.filter(trace=assignment.trace_id, run__name__in=assignment.shown)
    sections = []
    for row in shown.filter(transcripts__isnull=False).select_related("run").order_by("run"):
        if not _may_quote(row.run, assignment.annotator.project):
            continue
        written = msgspec.convert(row.transcripts, list[Transcript])
        lengths = {each.steps for each in written if each.steps is not None}
        before = max((length for length in lengths if length < step), default=None)
        after = min((length for length in lengths if length >= step), default=None)
        near = [each for each in written if each.steps in (None, before, after)]
        if near := [each for each in near if each.about in (None, step)]:
            sections.append((row.run.title, sorted(near, key=lambda each: each.steps or 0)))
    return sorted(sections, key=lambda section: len(section[1]))


def sources_in_common(project: Project, gold_id: int, ordinary_id: int) -> list[str]:
    """Return the gold's sources that an ordinary trace would show. Another would give it away."""
    _, is_hidden = _combiner_of(project)
    if is_hidden:
        return []
    usual = {key for key, row in _by_source(ordinary_id) if row.run.is_shown}
    return [row.run.name for key, row in _by_source(gold_id) if row.run.is_shown and key in usual]


def _suggestions(assignment: Assignment) -> dict[str, Suggestion]:
    """Return each source's suggestion, even if it abstains. Of a reward model's, the latest."""
    is_settled = assignment.state == Assignment.State.SUBMITTED or assignment.purpose
    return {
        key: row
        for key, row in _by_source(assignment.trace_id)
        if (row.run.name in assignment.shown if is_settled else row.run.is_shown)
    }


def _by_source(trace_id: int) -> Iterator[tuple[str, Suggestion]]:
    rows = sql.fetch_models(
        _SUGGESTIONS, [trace_id], ("transcripts", "settings"), s=Suggestion, r=SuggestionRun
    )
    for suggestion, run, has_transcripts, is_version in rows:
        suggestion.run, suggestion.has_transcripts = run, bool(has_transcripts)
        yield source_key(run, is_version), suggestion


def _combiner_of(project: Project) -> tuple[Combiner, bool]:
    """Return it, and whether its source is hidden."""
    [(stored, is_hidden)] = sql.fetch_prepared(_COMBINER, {"project": project.pk}) or [(None, 0)]
    return msgspec.json.decode(stored or "{}", type=Combiner), bool(is_hidden)


def _estimate(
    combiner: Combiner, shown: dict[str, Suggestion], assignment: Assignment, trace: Trace
) -> ShownEstimate:
    """Estimate afresh, from only what this person may see. So it also waits for no worker."""
    steps = trace.text.steps
    layout = Layout.of(steps)
    opinions = {key: opinion_of(r.run, r.ratings, r.scores, layout) for key, r in shown.items()}
    outcome = is_right(trace.outcome) if assignment.annotator.project.show_references else None
    [estimate] = combiner.predict([TraceOpinions(len(layout.rateable), opinions, outcome)])
    # The steps after a first error are filled in too, for someone who overrules that error.
    ratings = estimate.ratings("every_step")
    if not combiner.is_calibrated:
        return ShownEstimate(cast(Ratings, layout.spread(ratings)))
    mode = asked_mode(cast(Mode, assignment.mode), (step.kind for step in steps))
    ratings = [
        later if first is None else first
        for first, later in zip(estimate.ratings(mode), ratings, strict=True)
    ]
    # A step that no source has read gets nothing, for only its position is known.
    said = [some for each in opinions.values() for some in (each.ratings, each.scores) if some]
    is_read = [set(values) != {None} for values in zip(*said, strict=True)]

    def where_read(values: list[Any]) -> list[Any]:
        return layout.spread([v if read else None for v, read in zip(values, is_read, strict=True)])

    return ShownEstimate(
        where_read(ratings),
        where_read(estimate.sound(mode).round(4).tolist()),
        round(1 - float(estimate.first_error[-1]), 4),
    )


def _fill_in(
    hints: Hints,
    shown: dict[str, Suggestion],
    estimate: ShownEstimate,
    trace: Trace,
    project: Project,
) -> None:
    rateable = [step.takes_rating for step in trace.text.steps]
    hints.suggestions = [_hint(r, rateable, _may_quote(r.run, project)) for r in shown.values()]
    by_model = shown[REWARD_MODEL].scores if REWARD_MODEL in shown else None
    hints.confidence = estimate.scores or by_model or []
    # In focus the other steps stay unrated, so nothing may be filled in for them.
    if not hints.focus:
        hints.prefilled = estimate.ratings
        by_step = zip(hints.prefilled, *(hint.ratings for hint in hints.suggestions), strict=True)
        hints.disputed = [
            number
            for number, (rating, *votes) in enumerate(by_step, 1)
            if rating is None and len(set(votes) - {None}) > 1
        ]


def _may_quote(run: SuggestionRun, project: Project) -> bool:
    """Where references are hidden, so is the text of every source that may have seen them."""
    if project.show_references or run.method == REWARD_MODEL:
        return True
    if run.method == "judge":
        # An imported run that does not give its prompt may have had the answer in it.
        return "{answer}" not in str((run.settings or {}).get("prompt", "{answer}"))
    return run.method in _WITHOUT_REFERENCE


def _hint(row: Suggestion, rateable: list[bool], with_text: bool) -> Hint:
    nothing: list[Any] = [None] * len(rateable)
    ratings = row.implied_ratings or nothing
    return Hint(
        source=row.run.name,
        title=row.run.title,
        kind=row.run.kind,  # type: ignore[arg-type]
        ratings=[r if takes_one else None for r, takes_one in zip(ratings, rateable, strict=True)],
        scores=row.scores or nothing,
        notes=(with_text and row.evidence.notes) or nothing,
        summary=row.evidence.summary if with_text else _NO_EVIDENCE,
        has_transcripts=with_text and row.has_transcripts,  # type: ignore[attr-defined]
    )


def _record_shown(assignment: Assignment, sources: list[str], estimate: ShownEstimate) -> None:
    shown = list(dict.fromkeys([*assignment.shown, *sources])), msgspec.to_builtins(estimate)
    if shown != (assignment.shown, assignment.estimate):
        assignment.shown, assignment.estimate = shown
        with nullcontext() if connection.in_atomic_block else write_transaction():
            sql.save(assignment, ("shown", "estimate"))


def _why_chosen(
    assignment: Assignment, estimate: ShownEstimate | None, answer_is_wrong: bool
) -> str:
    """Say why the queue chose the trace, without revealing hidden scores or references."""
    if assignment.reason == Assignment.CHANCE:
        return "It was drawn at random, so that the machines' blind spots are seen too."
    if estimate is None or assignment.reason not in _WHAT_COMES_FIRST:
        return ""
    findings = []
    if estimate.error_chance is not None:
        findings.append(f"gives it {_roughly(estimate.error_chance)} chance of holding an error")
    if step := assignment.pointed_step:
        is_suspect = estimate.ratings[step - 1] == -1
        findings.append(f"suspects step {step}" if is_suspect else f"is least sure of step {step}")
    sentences = [_WHAT_COMES_FIRST[assignment.reason]]
    if answer_is_wrong and assignment.reason != Order.UNCERTAIN:
        sentences.append("This one ends on a wrong answer.")
    if findings:
        sentences.append(f"The combined estimate {', and '.join(findings)}.")
    return " ".join(sentences)


def _roughly(chance: float) -> str:
    """Round to 5%, and keep between 5% and 95%."""
    percent = min(95, max(5, 5 * round(chance * 20)))
    return f"about {'an' if percent in (80, 85) else 'a'} {percent}%"


def record_seen(user: User, trace: Trace, suggestions: Iterable[SuggestionRecord]) -> None:
    if new := {each.source for each in suggestions} - set(_seen_sources(user.pk, trace.pk)):
        rows = [SeenSuggestion(user=user, trace=trace, source=source) for source in sorted(new)]
        with write_transaction():
            SeenSuggestion.objects.bulk_create(rows, ignore_conflicts=True)


def sources_seen(assignment: Assignment) -> list[str]:
    """Return every source that the person has seen for this trace, on any page."""
    elsewhere = sources_seen_on_pages(assignment.annotator, assignment.trace_id)
    return list(dict.fromkeys([*assignment.shown, *elsewhere]))


def sources_seen_on_pages(annotator: Annotator, trace_id: int) -> list[str]:
    return _seen_sources(annotator.user_id, trace_id)


def _seen_sources(user_id: int | None, trace_id: int) -> list[str]:
    query = "SELECT source FROM annotate_seensuggestion WHERE trace_id = %s AND user_id = %s"
    return sorted(source for (source,) in sql.fetch_prepared(query, [trace_id, user_id]))

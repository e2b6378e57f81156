"""Resolve a trace's annotations into its label, and into labels for its steps' alternatives."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from annotate.formats.prm800k.origin import origin_of, steps_written_in
from annotate.formats.ratings import lasting_error, marks_in
from annotate.formats.records import (
    AcceptedLabel,
    Alternative,
    AnnotationRecord,
    Label,
    Marks,
    Rating,
    Ratings,
    Step,
    TraceRecord,
)
from annotate.labels.skills import Skills

# Where Dawid-Skene's chance of “incorrect” is this near to even, it is a tie.
_TOO_CLOSE = 0.1


def resolve(
    annotations: Sequence[AnnotationRecord],
    skills: Skills | None = None,
    accepted: AcceptedLabel | None = None,
) -> Label | None:
    """Take the label from a ruling, else from people's votes, else from an accepted suggestion.

    `annotations` are the current ones, oldest first.
    """
    if ruling := ruling_in(annotations):
        return _voted([ruling], None)
    if said := opinions(annotations):
        return _voted(said, skills)
    return Label(accepted.ratings, "machine") if accepted and not accepted.in_doubt else None


def ruling_in(annotations: Sequence[AnnotationRecord]) -> AnnotationRecord | None:
    return next((each for each in reversed(annotations) if each.purpose == "ruling"), None)


def opinions(annotations: Iterable[AnnotationRecord]) -> list[AnnotationRecord]:
    """A person counts once, by their latest ordinary annotation, and not if they gave up."""
    votes = (each for each in annotations if not each.purpose and each.finish != "give_up")
    return list({each.annotator: each for each in votes}.values())


def deciding(annotations: Sequence[AnnotationRecord]) -> list[AnnotationRecord]:
    """Return the annotations that the label comes from."""
    ruling = ruling_in(annotations)
    return [ruling] if ruling else opinions(annotations)


def error_of(annotation: AnnotationRecord) -> int | None:
    ratings = annotation.ratings
    return lasting_error(ratings, marks_in(annotation.notes, len(ratings)))


def settled_error(label: Label | None, annotations: Sequence[AnnotationRecord]) -> int | None:
    """Return the first error, or 0 for a sound trace. None while a tie or a gap leaves it open."""
    if label is None:
        return None
    error = lasting_error(label.ratings, label.marks) or 0
    if label.source == "machine":
        return error
    said = [each for each in deciding(annotations) if each.finish != "bad_problem"]
    by_step = zip(label.ratings[: error or None], *(each.ratings for each in said), strict=False)
    is_tied = any(rating is None and -1 in votes for rating, *votes in by_step)
    return None if is_tied or all(each.finish != "complete" for each in said) else error


def is_overruled(annotation: AnnotationRecord, ruling: AnnotationRecord) -> bool:
    """Whether the two differ on the problem, or on whether a step that both rated is incorrect."""
    if "bad_problem" in (annotation.finish, ruling.finish):
        return annotation.finish != ruling.finish
    pairs = zip(annotation.ratings, ruling.ratings, strict=True)
    return any(None not in pair and pair.count(-1) == 1 for pair in pairs)


def is_bad_problem(annotations: Sequence[AnnotationRecord]) -> bool:
    return any(each.finish == "bad_problem" for each in deciding(annotations))


def suggested(trace: TraceRecord, source: str) -> Label | None:
    """Return a source's label, for a trace that has no other. A faulted problem takes none."""
    from inference import comparison

    if is_bad_problem(trace.annotations):
        return None
    for each in trace.suggestions:
        if each.source == source:
            scores = each.scores if each.kind == "correctness" else None
            ratings = each.ratings or comparison.ratings_from(scores or [])
            steps = zip(ratings, trace.steps or (), strict=False)
            ratings = [rating if step.takes_rating else None for rating, step in steps]
            return Label(ratings, "machine") if set(ratings) - {None} else None
    return None


def _voted(said: list[AnnotationRecord], skills: Skills | None) -> Label | None:
    """An unrated step is no vote. A partial annotation loses a tie to those who read the whole."""
    rated = [each for each in said if each.finish != "bad_problem"]
    if 2 * len(rated) <= len(said):
        return None
    ratings = list(_votes_of(rated[0])) if len(rated) == 1 else _counted(rated, skills)
    if all(rating is None for rating in ratings):
        return None
    is_assisted = any(each.suggested_by for each in said)
    return Label(ratings, "assisted" if is_assisted else "human", _marks(rated, ratings))


def _counted(rated: list[AnnotationRecord], skills: Skills | None) -> Ratings:
    whole = [each for each in rated if each.finish != "partial"] or rated
    voters = whole + [each for each in rated if each.finish == "partial" and whole is not rated]
    if skills and not any(skills.knows(each.annotator) for each in voters):
        skills = None
    ratings: Ratings = []
    is_past_error = False
    for votes in zip(*map(_votes_of, voters), strict=True):
        main = votes[: len(whole)]
        # After an error, the few who read on must not decide a step alone.
        silent = main.count(None)
        is_too_few = is_past_error and silent >= len(votes) - votes.count(None)
        if skills and -1 in votes and (0 in votes or 1 in votes):
            rating = _weighed(voters, votes, skills)
        elif (rating := majority(votes)) is None:
            rating = majority(main)
        ratings.append(None if is_too_few else rating)
        is_past_error = is_past_error or (-1 in votes and ratings[-1] in (-1, None))
    return ratings


def _votes_of(annotation: AnnotationRecord) -> Ratings:
    """In PRM800K a step that the labeller wrote has no rating, and is right."""
    if not (written := steps_written_in(annotation)):
        return annotation.ratings
    return [1 if r is None and at in written else r for at, r in enumerate(annotation.ratings)]


def _weighed(
    voters: Sequence[AnnotationRecord], votes: Sequence[Rating | None], skills: Skills
) -> Rating | None:
    cast = zip(voters, votes, strict=True)
    chance = skills.chance_incorrect({a.annotator: v == -1 for a, v in cast if v is not None})
    if abs(chance - 0.5) < _TOO_CLOSE:
        return None
    return -1 if chance > 0.5 else majority([vote for vote in votes if vote != -1])


def _marks(rated: Sequence[AnnotationRecord], ratings: Ratings) -> Marks | None:
    """A mark needs half of those who rated the step, since leaving it off takes no thought."""
    votes = Counter((n.step - 1, n.mark) for each in rated for n in each.notes if n.mark)
    if not votes:
        return None
    marks: Marks = [None] * len(ratings)
    for (at, mark), count in votes.most_common():
        if at >= len(ratings) or marks[at] or (mark == "corrected_later" and ratings[at] != -1):
            continue
        if 2 * count >= sum(each.ratings[at] is not None for each in rated):
            marks[at] = mark
    return marks if any(marks) else None


def majority(votes: Sequence[Rating | None]) -> Rating | None:
    """Settle first whether the step is incorrect, so correct and neutral don't split a vote."""
    correct, neutral, incorrect = votes.count(1), votes.count(0), votes.count(-1)
    if incorrect == correct + neutral:
        return None
    if incorrect > correct + neutral:
        return -1
    return 1 if correct > neutral else 0


def borne_out(annotations: Sequence[AnnotationRecord]) -> list[AnnotationRecord]:
    """Return the annotations that the label comes from, and those that a ruling agrees with."""
    ruling, said = ruling_in(annotations), opinions(annotations)
    if ruling:
        said = [ruling, *(each for each in said if not is_overruled(each, ruling))]
    return [each for each in said if each.finish != "bad_problem"]


def alternatives_of(trace: TraceRecord) -> Iterator[TraceRecord]:
    """Yield each rated alternative as a trace that ends on it, unless it is tied or flagged."""
    if not any(note.alternatives for each in trace.annotations for note in each.notes):
        return
    said, steps = list(map(_as_vote, trace.annotations)), trace.steps or []
    label = trace.label if trace.label_source in ("human", "assisted") else resolve(said)
    if label is None and is_bad_problem(said):
        return
    votes: dict[tuple[int, str], list[Alternative]] = defaultdict(list)
    for note in (note for each in borne_out(said) for note in each.notes):
        for other in note.alternatives:
            votes[note.step - 1, other.text].append(other)
    is_assisted = any(each.suggested_by for each in borne_out(said))
    label = label or Label([None] * len(steps), "assisted" if is_assisted else "human")
    for (at, text), cast in votes.items():
        own = steps[at] if at < len(steps) else Step("", "reasoning")
        rating = majority(
            [1 if each.source == "human" and each.rating is None else each.rating for each in cast]
        )
        is_other = own.takes_rating and text.strip() not in ("", own.text.strip())
        if is_other and rating is not None and not any(each.flagged for each in cast):
            marks = label.marks and [*label.marks[:at], None]
            yield TraceRecord(
                trace.problem,
                [*steps[:at], Step(text, own.kind)],
                split=trace.split,
                label=Label([*label.ratings[:at], rating], label.source, marks),
            )


def _as_vote(annotation: AnnotationRecord) -> AnnotationRecord:
    """In PRM800K's first phase, one who gave up on a solution had still rated its steps."""
    origin = origin_of(annotation) if annotation.finish == "give_up" else None
    return replace(annotation, finish="partial") if origin and origin.phase == 1 else annotation

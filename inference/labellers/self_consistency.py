"""Score a step by how many sound attempts at the problem reach its results too."""

from inference.evidence import Evidence
from inference.labellers.protocol import Finding, Labeller, LabellerTrace, NoSettings, Resources
from inference.numerals import numbers_in, results_in

# One witness may just have gone another way.
_FEWEST_WITNESSES = 2


async def label(trace: LabellerTrace, settings: NoSettings, resources: Resources) -> Finding:
    tree = trace.tree
    is_trusted = tuple(trace.steps) in tree.trusted
    # A sample is no witness to itself, but another sample that came out the same is.
    own = numbers_in("\n".join(trace.steps)) if is_trusted else frozenset()
    total = tree.trusted_count - is_trusted
    if total < _FEWEST_WITNESSES:
        return Finding(abstention="too_few")
    which = "the right answer" if tree.is_graded else "the most common answer"
    given, scores, notes = numbers_in(trace.problem), {}, {}
    for number in trace.positions:
        counts = [
            (tree.mentions[value] - (value in own), written)
            for value, written in results_in(trace.steps[number - 1]).items()
            if value not in given
        ]
        if counts:
            count, written = min(counts)
            scores[number] = count / total
            notes[number] = f"{written} is in {count} of {total} other traces with {which}."
    if not scores:
        return Finding(abstention="no_results")
    return Finding(
        ratings=trace.by_step(_ratings(scores, is_trusted=is_trusted)),
        scores=trace.by_step(scores),
        evidence=Evidence("Compares numeric results only.", trace.by_step(notes)),
    )


def _ratings(scores: dict[int, float], *, is_trusted: bool) -> dict[int, int]:
    """In a trace that ends well, a result of its own is only another way there."""
    ratings: dict[int, int] = {}
    for number, score in scores.items():
        if not (score or is_trusted):
            return ratings | {number: -1}
        if score > 0.5:
            ratings[number] = 1
    return ratings


LABELLER = Labeller(
    "Self-consistency",
    "Scores a step by how many other traces of the problem reach the same result. It counts those "
    "with the right answer, or else the most common one. Needs several traces per problem, and no "
    "model.",
    "value",
    NoSettings,
    label,
    reads="tree",
    reveals_reference=True,
    abstentions={"no_results": "no step states a numeric result"},
)

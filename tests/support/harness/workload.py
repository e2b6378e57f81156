"""The traces that benchmarks work on."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random

# Every annotation finds the first error at step 5, and rates all eight steps.
RATINGS = [1, 1, 1, 1, -1, -1, -1, -1]
_TWO_SOURCES = {"careful": 0.15, "hasty": 0.4}


@dataclass(frozen=True)
class Trace:
    problem: str
    steps: list[str]


def make_traces(count: int) -> list[Trace]:
    rng = Random(0)
    return [series(number, rng) for number in range(count)]


def lines(numbers: range, labelled_every: int = 0) -> Iterator[bytes]:
    """Records to import, each with a reference answer, so that it is graded too."""
    rng = Random(numbers.start)
    for number in numbers:
        trace = series(number, rng)
        record: dict[str, object] = {"problem": trace.problem, "steps": trace.steps, "answer": "42"}
        if labelled_every and number % labelled_every == 0:
            record["annotations"] = [{"annotator": f"ann-{number % 19}", "ratings": RATINGS}]
        yield json.dumps(record).encode() + b"\n"


def scored_lines(
    numbers: range, labelled_every: int = 0, noises: Mapping[str, float] = _TWO_SOURCES
) -> Iterator[bytes]:
    """Records whose errors are at different steps, with the scores of fallible sources."""
    rng = Random(numbers.start)
    for number in numbers:
        trace = series(number, rng)
        ratings = true_ratings(trace.problem)
        suggestions = [
            {"source": name, "scores": [_score(each, noise, rng) for each in ratings]}
            for name, noise in noises.items()
        ]
        record = vars(trace) | {"suggestions": suggestions}
        if labelled_every and number % labelled_every == 0:
            record["annotations"] = [{"annotator": "earlier", "ratings": ratings, "blind": True}]
        yield json.dumps(record).encode() + b"\n"


def _score(rating: int, noise: float, rng: Random) -> float:
    return round(min(0.99, max(0.01, rng.gauss(0.5 + 0.35 * rating, noise))), 3)


def number_of(problem: str) -> int:
    return int(problem.split()[1])


def true_ratings(problem: str) -> list[int]:
    """Two traces in five go wrong, at any step."""
    error = Random(str(number_of(problem))).randrange(len(RATINGS) * 5 // 2)
    return [1 if step < error else -1 for step in range(len(RATINGS))]


def written(path: Path, numbers: range, labelled_every: int = 0) -> Path:
    with path.open("wb") as file:
        file.writelines(lines(numbers, labelled_every))
    return path


def series(number: int, rng: Random) -> Trace:
    """As long as ProcessBench's MATH solutions: a problem of 200 characters, and 1,440 of steps.

    Each step has numbers of its own, so that nothing is gained by remembering a step's text.
    """
    first, gap, terms = rng.randint(2, 900), rng.randint(2, 90), 2 * rng.randint(5, 400)
    rise = (terms - 1) * gap
    last = first + rise + 10
    ends, total = first + last, terms // 2 * (first + last)
    steps = [
        f"Each row has {gap} more seats than the one in front, so the rows form an arithmetic "
        f"series. The series has first term $a = {first}$, difference $d = {gap}$ and "
        f"$n = {terms}$ terms.",
        f"We do not need to add all {terms} rows one by one, starting from {first}. If we pair the "
        "first row with the last, and so on, every pair is equal. Its sum is "
        r"$$S_n = \frac{n}{2}\left(a_1 + a_n\right).$$",
        f"To use that formula we first need the size of the last row, which is row {terms}. "
        rf"The last term is \(a_n = a + (n - 1)d\), and here \(n - 1 = {terms - 1}\), "
        rf"while \(a = {first}\) and \(d = {gap}\).",
        f"There are {terms - 1} gaps between the rows, and each of them adds {gap} seats to the "
        f"{first} that we began with. The rise over the series is therefore "
        rf"${terms - 1} \cdot {gap} = {rise}$.",
        f"Now we add this rise of {rise} seats to the first row, to find how many seats there are "
        f"at the very back of the hall. So the last term is "
        f"$a_{{{terms}}} = {first} + {rise} = {last}$.",
        f"Next, find the size of one pair of rows. The front row has {first} seats and the back "
        f"row has {last}, and all other pairs have the same total. "
        f"The two ends add up to ${first} + {last} = {ends}$.",
        f"The {terms} rows make {terms // 2} pairs, and we have seen that each pair has {ends} "
        "seats. Substituting these values into the formula for the sum gives "
        rf"\[S_{{{terms}}} = \frac{{{terms}}}{{2}} \cdot {ends}.\]",
        f"Multiplying {terms // 2} by {ends} gives the number of seats in the whole hall, which "
        f"lies between {terms} times the first row and {terms} times the last, as it should. "
        rf"The sum is $\boxed{{{total}}}$.",
    ]
    problem = (
        f"Hall {number} has {terms} rows of seats. The front row has {first} seats, and every "
        f"other row has {gap} more than the row in front of it. How many seats are there? "
        rf"That is, add {terms} terms of ${first} + {first + gap} + \cdots$."
    )
    return Trace(problem, steps)

"""The job that both products are given."""

from dataclasses import dataclass
from random import Random

# Every annotation finds the first error at step 5, and rates all eight steps.
RATINGS = [1, 1, 1, 1, -1, -1, -1, -1]


@dataclass(frozen=True)
class Trace:
    problem: str
    steps: list[str]


def make_traces(count: int) -> list[Trace]:
    rng = Random(0)
    return [series(number, rng) for number in range(count)]


def series(number: int, rng: Random) -> Trace:
    first, gap, terms = rng.randint(2, 90), rng.randint(2, 30), 2 * rng.randint(5, 40)
    rise = (terms - 1) * gap
    last = first + rise + 10
    steps = [
        f"The series has first term $a = {first}$, difference $d = {gap}$ and $n = {terms}$ terms.",
        r"Its sum is $$S_n = \frac{n}{2}\left(a_1 + a_n\right).$$",
        rf"The last term is \(a_n = a + (n - 1)d\), and here \(n - 1 = {terms - 1}\).",
        rf"The rise over the series is ${terms - 1} \cdot {gap} = {rise}$.",
        f"So the last term is $a_{{{terms}}} = {first} + {rise} = {last}$.",
        f"The two ends add up to ${first} + {last} = {first + last}$.",
        rf"Then \[S_{{{terms}}} = \frac{{{terms}}}{{2}} \cdot {first + last}.\]",
        rf"The sum is $\boxed{{{terms // 2 * (first + last)}}}$.",
    ]
    problem = rf"Series {number}: add {terms} terms of ${first} + {first + gap} + \cdots$."
    return Trace(problem, steps)

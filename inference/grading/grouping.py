"""Put equivalent answers together, so that they vote as one."""

from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction

from inference.grading.notation import tidy
from inference.grading.numerals import read_number
from inference.grading.quick import LONGEST_ANSWER
from inference.grading.verdicts import Verdict

# Grading every pair would be quadratic, and a vote is won by one of the commonest answers.
_COMPARED_WITH = 32


def group_answers(
    answers: Iterable[tuple[str, int]], grade: Callable[[str, str], Verdict | None]
) -> dict[str, str]:
    """Take answers with their votes. Return, for each, the answer that stands for its group."""
    votes = Counter[str]()
    for answer, count in answers:
        votes[answer] += count
    by_value: dict[str | Fraction, list[str]] = {}
    for answer, _ in votes.most_common():
        by_value.setdefault(_value_of(answer), []).append(answer)
    leaders: list[str] = []
    groups: dict[str, str] = {}
    for alike in sorted(by_value.values(), key=lambda each: -sum(votes[one] for one in each)):
        leader = next((each for each in leaders if grade(alike[0], each) == "right"), None)
        if leader is None and len(leaders) < _COMPARED_WITH:
            leaders.append(alike[0])
        groups |= dict.fromkeys(alike, leader or alike[0])
    return groups


def _value_of(answer: str) -> str | Fraction:
    if len(answer) > LONGEST_ANSWER:
        return answer
    text = tidy(answer) or answer
    return text if (number := read_number(text)) is None else number

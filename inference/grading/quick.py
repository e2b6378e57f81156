"""Grade what needs no algebra, which is most answers."""

import re
from functools import lru_cache

from inference.final_answer import stated_answer
from inference.grading.notation import is_same_text, tidy
from inference.grading.numerals import grade_by_gap, read_number, with_decimal_points
from inference.grading.quantities import grade_quantities, read_quantity
from inference.grading.verdicts import Verdict, right_if
from inference.grading.words import grade_words, read_option

# This runs with no time limit, so the patterns must never meet a long text.
LONGEST_ANSWER = 500
# These would pass for divisions and subtractions, making 4:30 equal to 2:15.
_TIME_OR_DATE = re.compile(r"\d{1,2}:[0-5]\d|\d{4}-\d\d-\d\d|\d{1,2}/\d{1,2}/\d{4}")


@lru_cache(4096)  # rollouts give the same few answers
def quick_grade(answer: str | None, reference: str) -> Verdict | None:
    """Return a verdict at once, or None where it takes symbolic work."""
    if answer is None:
        return "unknown"
    answer, reference = (stated_answer(text) or text.strip() for text in (answer, reference))
    if max(len(answer), len(reference)) > LONGEST_ANSWER:
        return "right" if answer == reference else "unknown"
    return grade_tidy(tidy(answer), tidy(reference))


def grade_tidy(answer: str, reference: str) -> Verdict | None:
    if not answer or not reference:
        return "unknown"
    if is_same_text(answer, reference):
        return "right"
    (given, answer_rest), (expected, reference_rest) = read_option(answer), read_option(reference)
    if given and expected:
        return right_if(given == expected)
    if (given or expected) and answer.casefold() != reference.casefold():
        # With no list of the options, a letter alone cannot be matched to a value.
        return grade_tidy(answer_rest, reference_rest)
    return grade_words(answer, reference) or grade_quantities(
        read_quantity(answer), read_quantity(reference), grade_numbers
    )


def grade_numbers(answer: str, reference: str) -> Verdict | None:
    if is_same_text(answer, reference):
        return "right"
    if _TIME_OR_DATE.fullmatch(answer) and _TIME_OR_DATE.fullmatch(reference):
        return right_if(re.sub(r"\b0", "", answer) == re.sub(r"\b0", "", reference))
    verdict = _grade_plain(answer, reference)
    if verdict not in ("wrong", None):
        return verdict
    for one, other in ((answer, reference), (reference, answer)):
        respelt = with_decimal_points(one)
        if respelt != one and (found := _grade_plain(respelt, other)) not in ("wrong", None):
            # Beside one number, 3,5 is no list. But 1,500 may mean what it usually does.
            return found if verdict is None else "unknown"
    return verdict


def _grade_plain(answer: str, reference: str) -> Verdict | None:
    given, expected = read_number(answer), read_number(reference)
    if given is None or expected is None:
        return None
    return grade_by_gap(given - expected, answer, reference)

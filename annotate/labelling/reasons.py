"""Say why a trace was chosen, in words for its annotator."""

from collections.abc import Sequence
from math import prod

from annotate.models import Assignment, Project

Order = Project.Order

_SUSPECT = 0.25


def why_chosen(
    assignment: Assignment, confidence: Sequence[float | None], answer_is_wrong: bool
) -> str:
    """Tell nothing of a hidden model's scores, nor of an answer whose reference is hidden."""
    if assignment.reason == Assignment.CHANCE:
        return "It was drawn at random, so that the reward model's blind spots are seen too."
    if not confidence:
        return ""
    error_chance = 1 - prod(score for score in confidence if score is not None)
    doubt = ""
    if step := assignment.pointed_step:
        is_suspect = (confidence[step - 1] or 0) < _SUSPECT
        doubt = f"suspects step {step}" if is_suspect else f"is least sure of step {step}"
    risk = f"gives it {_roughly(error_chance)} chance of holding an error"
    match assignment.reason:
        case Order.CONVINCING if answer_is_wrong:
            return f"It ends on a wrong answer. From the steps alone, the reward model {risk}."
        case Order.ERRORS | Order.AUTO if answer_is_wrong and doubt:
            return f"It ends on a wrong answer, and the reward model {doubt}."
        case Order.CONVINCING:
            return "Traces that may have fooled the reward model come first."
        case Order.UNCERTAIN if doubt:
            return f"Traces that the reward model is unsure of come first. Here it {doubt}."
        case Order.UNCERTAIN | Order.ERRORS | Order.AUTO:
            return f"The reward model {', and '.join(filter(None, [risk, doubt]))}."
    return ""


def _roughly(chance: float) -> str:
    """A model is never certain, and its second digit is noise."""
    percent = min(95, max(5, 5 * round(chance * 20)))
    return f"about {'an' if percent in (80, 85) else 'a'} {percent}%"

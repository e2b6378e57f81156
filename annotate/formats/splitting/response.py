"""Join the parts: find the thinking, cut each part by the rule, and keep what lies between."""

from itertools import pairwise
from typing import NamedTuple

from annotate.formats.records import Step
from annotate.formats.splitting.methods import METHODS
from annotate.formats.splitting.passage import Passage
from annotate.formats.splitting.rules import SplitRule, match_starts
from annotate.formats.splitting.sections import section_cuts
from annotate.formats.splitting.thinking import parts_of


class Splitting(NamedTuple):
    """Steps, and the white space and thinking tags before each of them and after the last."""

    steps: list[Step]
    separators: list[str]


def split_response(response: str, rule: SplitRule) -> Splitting:
    """Raise InvalidError only for a pattern that is wrong, or too slow on this text."""
    steps, separators = [], []
    taken = 0
    for kind, start, end in parts_of(response):
        text = response[start:end]
        cuts = _cuts(text, rule, is_thinking=kind == "thinking")
        for cut, next_cut in pairwise([0, *cuts, len(text)]):
            piece = text[cut:next_cut]
            if step := piece.strip():
                step_start = start + next_cut - len(piece.lstrip())
                steps.append(Step(step, kind))
                separators.append(response[taken:step_start])
                taken = step_start + len(step)
    return Splitting(steps, [*separators, response[taken:]])


def _cuts(text: str, rule: SplitRule, *, is_thinking: bool) -> list[int]:
    if rule.method == "pattern":
        return match_starts(rule.pattern, text)
    if rule.method == "auto" and is_thinking:
        return section_cuts(Passage(text))
    return METHODS[rule.method](Passage(text))

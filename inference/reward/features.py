"""Plain features of a step, from the problem and the steps up to it, and nothing after it.

Stored models name the features that they were trained on. So never change what a name means: add
a feature under a new name, and keep the old one.
"""

import re
import zlib
from array import array
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import log1p
from operator import add, itemgetter

import numpy as np
from numpy.typing import NDArray

from inference.checks.arithmetic.check import false_calculations
from inference.reward.encoding import token_batches
from inference.reward.protocol import Floats, RewardTrace

# Of a longer text the two ends are read, where its premise and its conclusion are.
MAX_CHARACTERS = 20_000

# Scripts that are written without spaces count a character as a word.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\\?[^\W\d_{_UNSPACED}]+")
_NUMBER = re.compile(
    r"(?=[=\d])(=[\s$\\(-]{0,6})?((?:\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})(?:\.\d{1,18})?)"
)
# The same for a text that is all ASCII, and quicker.
_ASCII_WORD = re.compile(r"[\\a-z][a-z]*+(?<!\\)")
_ASCII_NUMBER = re.compile(_NUMBER.pattern.replace(r"[=\d]", "[=0-9]").replace(r"\d", "[0-9]"))

_CUE_WORDS = {
    "hedge": "maybe perhaps probably likely seems seem might could possibly guess suggests appears "
    "typically usually reasonable unclear unlikely think",
    "assumption": "assume assuming assumption suppose simplicity",
    "contrast": "however but although though instead actually rather yet despite",
    "repair": "mistake error incorrect wait oops reconsider recheck correction correctly wrong "
    "misunderstanding oversight mistakenly incorrectly reevaluate again",
    "rounding": r"approximately \approx round rounded rounding roughly estimate closest nearest",
    "conclusion": "therefore thus hence so consequently",
    "reason": "since because means implies meaning",
    "plan": "need let solve step first start find determine follow break",
    "necessity": "must only always every all any each exactly",
    "negation": "not no cannot never none t",
    "extreme": "maximum minimum largest smallest least most greatest maximize minimize",
    "counting": r"ways cases case possible possibilities choose count combinations pairs \binom",
    "givens": "given know states recall formula theorem denote define",
    "algebra": "simplify simplifying substitute substituting solving divide multiply dividing "
    "subtract add expand expanding",
    "noticing": "notice note observe see clearly symmetry pattern similarly",
    "checking": "check verify checking try trying test testing",
    "answer": r"answer \boxed final",
}
_SIGNS = {
    "equals": ("=",),
    "operators": ("+", "-", "*", "/", "×", "÷", "\\times", "\\cdot", "\\div", "\\frac"),
    "powers": ("^", "\\sqrt", "√"),
    "inequalities": ("<", ">", "≤", "≥", "\\le ", "\\leq", "\\ge ", "\\geq"),
    "brackets": ("(", "[", "{"),
    "lines": ("\n",),
    "sentences": (". ", ".\n", "。"),
    "commas": (",", "，"),
    "questions": ("?", "？"),
}
CUES = (*_CUE_WORDS, *_SIGNS)
_CUE_OF = {word: CUES.index(cue) for cue, words in _CUE_WORDS.items() for word in words.split()}
_ALL_SIGNS = [(sign, CUES.index(cue)) for cue, signs in _SIGNS.items() for sign in signs]
_ASCII_SIGNS = [(sign, cue) for sign, cue in _ALL_SIGNS if sign.isascii()]

Matrix = NDArray[np.float32]

# Among more numbers than these, nearly any small number is some sum or product.
_RECENT_NUMBERS = 12
_WORD_BUCKETS = 256
_STEPS_AT_ONCE = 512
_COMMON_NUMBERS = frozenset({0.0, 1.0, 2.0})

_CUES_BEFORE = ("hedge", "contrast", "repair", "answer", "equals", "conclusion")
_CUES_OF_PROBLEM = ("equals", "powers", "extreme", "counting", "necessity", "negation")
_ANSWER = CUES.index("answer")
_cues_before, _cues_of_problem = (
    itemgetter(*map(CUES.index, each)) for each in (_CUES_BEFORE, _CUES_OF_PROBLEM)
)

# In the order of `_History.describe`. Of a name with a star, the feature is log(1 + the value).
_COLUMNS = [
    *"""false_calculation false_calculation_before
    *position is_first is_second is_after_context *length *length_before length_over_usual
    *previous_length
    *words *commands *new_words new_word_share new_pair_share distinct_word_share problem_overlap
    problem_covered previous_overlap
    *numbers has_number *new_numbers has_new_number new_number_share *new_results
    *new_stated_numbers *unexplained_numbers has_unexplained_number *unexplained_results
    *new_decimals *largest_new_number *problem_numbers_used *problem_numbers_first_used
    problem_numbers_unused answer_with_numbers_unused answer_with_new_number
    *previous_numbers_used""".split(),  # noqa: SIM905
    *(f"*{cue}" for cue in CUES),
    *(f"*{cue}_before" for cue in _CUES_BEFORE),
    *("*problem_length", "*problem_numbers", "*problem_largest_number", "*problem_commands"),
    *(f"*problem_{cue}" for cue in _CUES_OF_PROBLEM),
]
_IS_LOGGED = np.array([name.startswith("*") for name in _COLUMNS])
MEASURES = tuple(name.removeprefix("*") for name in _COLUMNS)
NAMES = (*MEASURES, *(f"words_{n}_of_{_WORD_BUCKETS}" for n in range(_WORD_BUCKETS)))

# Given traces, and perhaps how many rateable steps of each are wanted, it returns their features.
FeatureReader = Callable[[Sequence[RewardTrace], Sequence[int] | None], list[Matrix]]


def step_features(trace: RewardTrace) -> Matrix:
    """Return a row for each rateable step, with a column for each of `NAMES`."""
    return compute_features([trace])[0]


def compute_features(
    traces: Sequence[RewardTrace], counts: Sequence[int] | None = None
) -> list[Matrix]:
    """The `FeatureReader` that remembers nothing."""
    texts = [each.steps for each in traces]
    if counts is not None:
        texts = list(map(RewardTrace.as_far_as, traces, counts))
    return [
        rows
        for batch in token_batches(list(map(len, texts)), range(len(texts)), _STEPS_AT_ONCE)
        for rows in _features_of([(traces[at], texts[at]) for at in batch])
    ]


def _features_of(traces: list[tuple[RewardTrace, tuple[str, ...]]]) -> list[Matrix]:
    """Each trace comes with those of its steps that are to be read."""
    measures, codes = array("d"), array("I")
    distinct_words: list[int] = []
    ends = [0]
    for trace, steps in traces:
        past = _History(ParsedText(trace.problem))
        # A tool's reply is not the model's claim.
        claims = ["" if index in trace.context else step for index, step in enumerate(steps)]
        for index, false_calcs in enumerate(false_calculations(trace.problem, claims)):
            step, is_context = ParsedText(steps[index]), index in trace.context
            if not is_context:
                measures.fromlist(past.describe(step, bool(false_calcs)))
                codes.extend(map(zlib.crc32, map(str.encode, step.word_set)))
                distinct_words.append(len(step.word_set))
            past.add(step, bool(false_calcs), is_context=is_context)
        ends.append(len(distinct_words))
    rows = np.empty((ends[-1], len(NAMES)), np.float32)
    values = np.asarray(measures).reshape(-1, len(MEASURES))
    rows[:, : len(MEASURES)] = np.log1p(values, out=values, where=_IS_LOGGED)
    rows[:, len(MEASURES) :] = _hashed(np.asarray(codes), np.array(distinct_words, int))
    return [rows[start:end] for start, end in pairwise(ends)]


def _hashed(codes: NDArray[np.uint32], counts: NDArray[np.int_]) -> Floats:
    """Let a model learn telling words in any language, with no vocabulary to store."""
    places = np.arange(len(counts)).repeat(counts) * _WORD_BUCKETS + codes % _WORD_BUCKETS
    sums = np.bincount(places, np.where(codes >> 31, 1.0, -1.0), len(counts) * _WORD_BUCKETS)
    hashed: Floats = sums.reshape(-1, _WORD_BUCKETS) / np.sqrt(counts.clip(1))[:, None]
    return hashed


def shortened(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]}\n{text[-half:]}"


class ParsedText:
    def __init__(self, whole: str) -> None:
        text = shortened(whole).casefold()
        is_ascii = text.isascii()
        words = (_ASCII_WORD if is_ascii else _WORD).findall(text)
        self.length, self.words = len(whole), len(words)
        self.word_set, self.word_pairs = set(words), set(pairwise(words))
        self.commands = "".join(words).count("\\")
        self.numbers: list[float] = []
        # The numbers that come straight after an equals sign.
        self.results: set[float] = set()
        for equals, digits in (_ASCII_NUMBER if is_ascii else _NUMBER).findall(text):
            self.numbers.append(number := float(digits.replace(",", "")))
            if equals:
                self.results.add(number)
        self.number_set = set(self.numbers)
        # How often each of `CUES` occurs.
        self.cues = cues = [0] * len(CUES)
        for word in filter(_CUE_OF.__contains__, words):
            cues[_CUE_OF[word]] += 1
        for sign, cue in _ASCII_SIGNS if is_ascii else _ALL_SIGNS:
            if sign in text:
                cues[cue] += text.count(sign)


class _History:
    """What came before a step, kept so that each step costs only its own length."""

    def __init__(self, problem: ParsedText) -> None:
        self.problem = problem
        self.words, self.word_pairs = set(problem.word_set), set(problem.word_pairs)
        self.numbers, self.unused = set(problem.number_set), set(problem.number_set)
        self.recent = problem.numbers[-_RECENT_NUMBERS:]
        self.previous, self.is_after_context = _NOTHING, False
        self.steps = self.length = self.false_calcs = 0
        self.cues = [0] * len(_CUES_BEFORE)
        self.of_problem = (
            problem.length,
            len(problem.number_set),
            log1p(max(problem.numbers, default=0)),
            problem.commands,
            *_cues_of_problem(problem.cues),
        )

    def add(self, step: ParsedText, has_false_calc: bool, *, is_context: bool) -> None:
        self.words |= step.word_set
        self.word_pairs |= step.word_pairs
        self.numbers |= step.number_set
        self.recent = list(dict.fromkeys(reversed(self.recent + step.numbers)))[:_RECENT_NUMBERS]
        self.recent.reverse()
        self.previous, self.is_after_context = step, is_context
        if not is_context:
            self.unused -= step.number_set
            self.steps += 1
            self.length += step.length
            self.false_calcs += has_false_calc
            self.cues = list(map(add, self.cues, _cues_before(step.cues)))

    def describe(self, step: ParsedText, has_false_calc: bool) -> list[float]:
        """Return a value for each of `_COLUMNS`."""
        return [
            has_false_calc,
            self.false_calcs > 0,
            *self._place(step),
            *self._wording(step),
            *self._numbers(step),
            *step.cues,
            *self.cues,
            *self.of_problem,
        ]

    def _place(self, step: ParsedText) -> tuple[float, ...]:
        usual = self.length / self.steps if self.steps else step.length
        return (
            self.steps,
            self.steps == 0,
            self.steps == 1,
            self.is_after_context,
            step.length,
            self.length,
            log1p(step.length) - log1p(usual),
            self.previous.length,
        )

    def _wording(self, step: ParsedText) -> tuple[float, ...]:
        words, pairs, of_problem = step.word_set, step.word_pairs, self.problem.word_set
        new, shared, distinct = len(words - self.words), len(words & of_problem), len(words) or 1
        return (
            step.words,
            step.commands,
            new,
            new / distinct,
            len(pairs - self.word_pairs) / (len(pairs) or 1),
            len(words) / (step.words or 1),
            shared / distinct,
            shared / (len(of_problem) or 1),
            len(words & self.previous.word_set) / distinct,
        )

    def _numbers(self, step: ParsedText) -> tuple[float, ...]:
        numbers, of_problem = step.number_set, self.problem.number_set
        new = numbers - self.numbers
        stated = new - step.results - _COMMON_NUMBERS
        unexplained = self._unexplained(step, new - _COMMON_NUMBERS)
        first_used = len(numbers & self.unused)
        unused = len(self.unused) - first_used
        return (
            len(step.numbers),
            bool(numbers),
            len(new),
            bool(new),
            len(new) / (len(numbers) or 1),
            len(new & step.results),
            len(stated),
            len(unexplained),
            bool(unexplained),
            len(unexplained & step.results),
            len(new) - sum(map(float.is_integer, new)),
            log1p(max(new)) if new else 0,
            len(numbers & of_problem),
            first_used,
            unused / (len(of_problem) or 1),
            bool(step.cues[_ANSWER] and unused),
            bool(step.cues[_ANSWER] and stated),
            len(numbers & self.previous.number_set),
        )

    def _unexplained(self, step: ParsedText, new: set[float]) -> set[float]:
        """Return those of `new` that no one operation makes from the numbers just before them."""
        recent, unexplained = self.recent, set()
        for number in step.numbers:
            if not new:
                break
            if number in new:
                new.remove(number)
                if not _follows(number, recent):
                    unexplained.add(number)
            if number not in recent:
                recent = [*recent[1 - _RECENT_NUMBERS :], number]
        return unexplained


def _follows(number: float, known: list[float]) -> bool:
    """Numbers are compared to six places. `round` is slow, so it is spared where it can be."""
    rounded = {each if each.is_integer() else round(each, 6) for each in known}
    are_whole = all(map(float.is_integer, rounded))
    for each in filter(None, known):
        for other in (abs(number - each), number + each, number / each, number * each):
            if other in rounded:
                return True
            part = other % 1
            if part and not (are_whole and 1e-5 < part < 1 - 1e-5) and round(other, 6) in rounded:
                return True
    return False


_NOTHING = ParsedText("")

"""Read one text into the words, numbers and cues that step features are made of."""

import re
from collections import Counter
from dataclasses import dataclass

# Of a longer text the two ends are read, where its premise and its conclusion are.
MAX_CHARACTERS = 20_000

# Scripts that are written without spaces count a character as a word.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\\?[^\W\d_{_UNSPACED}]+")
_NUMBER = re.compile(r"(=[\s$\\(-]{0,6})?(\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})(\.\d{1,18})?")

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
_CUE_OF = {word: cue for cue, words in _CUE_WORDS.items() for word in words.split()}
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


@dataclass(frozen=True)
class Text:
    length: int
    words: list[str]
    numbers: list[float]
    # The numbers that come straight after an equals sign.
    results: set[float]
    # How often each of `CUES` occurs.
    cues: dict[str, int]


def shortened(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]}\n{text[-half:]}"


def read(whole: str) -> Text:
    text = shortened(whole).casefold()
    words = _WORD.findall(text)
    found = [
        (bool(equals), float(integer.replace(",", "") + decimals))
        for equals, integer, decimals in _NUMBER.findall(text)
    ]
    counted = Counter(map(_CUE_OF.get, words))
    cues = {cue: counted[cue] for cue in _CUE_WORDS}
    cues |= {cue: sum(map(text.count, signs)) for cue, signs in _SIGNS.items()}
    results = {number for is_result, number in found if is_result}
    return Text(len(whole), words, [number for _, number in found], results, cues)

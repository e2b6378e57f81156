"""Reduce the many ways of typing an answer to one plain TeX."""

import re

from inference.final_answer import stated_answer

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–", "-"),
        **dict.fromkeys("×·⋅", r"\cdot "),
        **dict.fromkeys("~\u00a0\u2009\u202f", " "),
        **dict.fromkeys('"“”`', ""),
        # The full-width forms of Chinese and Japanese text.
        **{chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("}") + 1)},
        "、": ",",
        "。": ".",
        "÷": "/",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "≈": r"\approx ",
        "π": r"\pi ",
        "θ": r"\theta ",
        "∞": r"\infty ",
        "√": r"\sqrt ",
        "°": r"^\circ ",
        "∪": r"\cup ",
        "∈": r"\in ",
        "∅": r"\emptyset ",
        "ℝ": r"\mathbb{R}",
        "’": "'",
        "½": r"\frac12",
        "⅓": r"\frac13",
        "⅔": r"\frac23",
        "¼": r"\frac14",
        "¾": r"\frac34",
    }
)
_RAISED = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_LOWER = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_PARENTHESES = r"\(((?:[^()]|\([^()]*\))*)\)"
_ARGUMENT = r"(?:\{((?:[^{}]|\{[^{}]*\})*)\}|(\w|\\[a-z]+))"

# In order: later rules count on earlier ones.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # Layout.
        (r"(?<=\d)\{,\}(?=\d\d?\b|\d{4})|(?<=\b0)\{,\}", ","),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3})", ""),
        (r"(\\\\)|\\[][()!]|\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf)(?![a-zA-Z])", r"\1"),
        (r"(\\\\)|\\[,;: ]|\\q?quad", r"\1 "),
        (r"(?<=[\w)])\*\*(?=[\d(])", "^"),
        (r"\*\*", ""),
        (r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)) ?\{([^{}]*)\}", r" \1 "),
        # Money. A dollar sign without a partner is not TeX's.
        (r"^([^$]*)(?<!\\)\$(?= ?-?[\d.][^$]*$)", r"\1\\$"),
        (r"(?<!\\)\$", ""),
        (r"\\?([$€£¥₹]) ?(-?[\d,.]*\d(?: (?:thousand|[mb]illion))?)(?: dollars?)?", r"\2 \1"),
        (r"\\?%", " %"),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree", "°"),
        # Synonyms, and mathematics typed without TeX.
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\varnothing|\\\{ *\\\}", r"\\emptyset"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"(?<![\\a-zA-Z])inf(?:inity)?\b", r"\\infty"),
        (r"(?<![\\a-zA-Z])(sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln|exp)(?![a-zA-Z])", r"\\\1"),
        (r"(?<=[])]) ?U ?(?=[(\[])", r"\\cup"),
        # Words that add nothing.
        (r"(?i)^ *(?:about|approximately|roughly|\\approx) *(?=[-\d])", ""),
        (r"(?i)^ *(yes|no), (?!.*\b(?:yes|no)\b).*", r"\1"),
        # Arguments, always in braces.
        (r"\s+", " "),
        (rf"(\\sqrt|\^) ?{_PARENTHESES}", r"\1{\2}"),
        (r"(\\sqrt|\^|_) ?(-?\d+(?:\.\d+)?|[a-zA-Z])", r"\1{\2}"),
        (rf"\\frac ?{_ARGUMENT} ?{_ARGUMENT}", r"\\frac{\1\2}{\3\4}"),
        (r" (?=\^)", ""),
    ]
]
# Between digits a space means something: 1 1/2 is not 11/2.
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def tidy(text: str) -> str:
    """Return the answer alone, without delimiters, fonts or spacing commands."""
    text = (stated_answer(text) or text).translate(_SYMBOLS)
    text = _RAISED.sub(lambda power: f"^{{{power[0].translate(_LOWER)}}}", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip(" ,;").removesuffix(".").strip()


def is_same_text(first: str, second: str) -> bool:
    return _IDLE_SPACE.sub("", first) == _IDLE_SPACE.sub("", second)

"""Rewrite LaTeX, Markdown and Unicode in one plain notation, and split that into tokens.

Whatever is not known here is left as it stands, and later makes the checker abstain.
"""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from inference.checks.arithmetic import vocabulary
from inference.checks.arithmetic.vocabulary import is_measure

# Plain notation, a statement a line


_CHARACTERS = str.maketrans(
    {
        **dict.fromkeys("−–‐‑﹣－", "-"),
        **dict.fromkeys("·⋅∙✕✖⨯", "×"),
        **dict.fromkeys("\t\r\u00a0\u2009\u202f", " "),
        **dict.fromkeys("⁄∕", "/"),
        **dict.fromkeys("£€", "$"),
        **dict.fromkeys("≃≅", "≈"),
        "∗": "*",
        "＝": "=",
        "＋": "+",
        "’": "'",
        "∛": r"\root{3}",
        "∜": r"\root{4}",
        "½": " 1/2",
        "⅓": " 1/3",
        "⅔": " 2/3",
        "¼": " 1/4",
        "¾": " 3/4",
        "⅛": " 1/8",
    }
)
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_SUPERSCRIPTS = str.maketrans(_RAISED, "0123456789-")
_COMMANDS = {
    **dict.fromkeys(["times", "cdot"], "×"),
    **dict.fromkeys(["dfrac", "tfrac", "cfrac"], r"\frac"),
    **dict.fromkeys(["dbinom", "tbinom"], r"\binom"),
    **dict.fromkeys(["left", "right", "big", "Big", "bigg", "Bigg", "displaystyle"], ""),
    **dict.fromkeys(["bigl", "bigr", "Bigl", "Bigr", "boxed", "fbox", "mathbf", "!"], ""),
    **dict.fromkeys([",", ";", ":", " ", "(", ")"], " "),
    **dict.fromkeys(["[", "]"], "\n"),
    **dict.fromkeys(["quad", "qquad", "implies", "Rightarrow", "therefore", "iff"], " ; "),
    **dict.fromkeys(["le", "leq", "ge", "geq", "lt", "gt"], " < "),
    **dict.fromkeys(["ne", "neq"], " ≠ "),
    **dict.fromkeys(["mod", "bmod", "pmod"], " mod "),
    "div": "÷",
    "ast": "*",
    "approx": "≈",
    "equiv": "≡",
    "pi": "π",
    "sqrt": "√",
    "lfloor": "⌊",
    "rfloor": "⌋",
    "lceil": "⌈",
    "rceil": "⌉",
    "gcd": "gcd",
    "%": "%",
    "$": "$",
    "degree": "°",
    "ldots": "...",
    "dots": "...",
    "cdots": "...",
}

_TEXT = r"\\(?:text(?:bf|it|rm)?|mathrm|mbox|operatorname) ?\{([^{}]{0,200})\}"

_Rewrite = str | Callable[[re.Match[str]], str]
# A rule is tried only on a text that has one of its signs, which is far quicker to find out.
_REWRITES: list[tuple[Sequence[str], str, _Rewrite]] = [
    (["  "], r" {2,}", " "),  # from here on, no pattern can stall in a run of spaces
    (_RAISED, f"[{_RAISED}]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}"),
    (["**"], r"\*\*(?<=[\d)]\*\*)(?=[\d(])| \*\* ", "^"),
    (["**", "`"], r"\*\*|`", ""),
    (["{,}", "\\!", "\\,"], r"(?:\{,\}|,\\! ?|\\,)(?=\d{3}(?!\d))", ","),
    (["\\circ"], r"\^ ?(?:\\circ|\{\\circ\})", "°"),
    # A row that opens with a sign may continue the row above or start afresh.
    (["\\\\"], r"\\\\[\s&]{0,20}+(?:\\q?quad ?){0,3}(?=[-+])", " ... "),
    (
        ["\\", "$$"],
        r"\\\\(?:\[\w{1,6}\])?|\$\$|\\(?:begin|end)\{(?:align|eqn|equation|gather)\w*\*?\}",
        "\n",
    ),
    # A function's name stays joined to its argument.
    (["}(", "}\\left("], _TEXT + r"(?=\(|\\left\()", r" \1"),
    (["\\"], _TEXT, lambda match: f" {match[1]} "),
    (["\\"], r"\\([a-zA-Z]+|.)", lambda match: _COMMANDS.get(match[1], match[0])),
    (["\\frac"], r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (["\\frac"], r"\\frac ?(\d)", r"\\frac{\1}"),
    (["√["], r"√\[(\d)\]", r"\\root{\1}"),
    (["sqrt("], r"\bsqrt(?=\()", "√"),
    (["\\choose"], r"\{ ?(\d{1,9}) ?\\choose ?(\d{1,9}) ?\}", r"\\binom{\1}{\2}"),
    (["&"], r"& ?(?=[=≈≡])|(?<=[=≈≡]) ?&", " "),
    ([""], r"\s(?:\s+|(?<![ \n]))", lambda match: "\n" if "\n" in match[0] else " "),
    (["mod"], r"(?:; ){1,3}(?=\(? ?mod)", ""),
    # One formula over several lines
    (["\n"], r"\n(?:(?=[=≈≡+×÷/)}])|(?<=[-+×÷*/({]\n))", " "),
    ([". ", "? "], r" (?<=[.?] )(?<!\.\. )(?=[A-Z])", "\n"),
]
_RULES = [(signs, re.compile(pattern), rewrite) for signs, pattern, rewrite in _REWRITES]

# GSM8K's solutions, and models trained on them, mark a use of the calculator as <<3*4=12>>.
_CALCULATOR_MARK = re.compile(r"<<([^<>\n]{0,200})>>")


def plain_notation(text: str) -> str:
    """Return `text` in plain notation, with any calculator marks as last lines of their own."""
    marks = _CALCULATOR_MARK.findall(text)
    if marks:
        text = " ;\n".join([_CALCULATOR_MARK.sub("", text), *marks])
    if not text.isascii() or "\t" in text or "\r" in text:
        text = text.translate(_CHARACTERS)
    for signs, pattern, rewrite in _RULES:
        for sign in signs:
            if sign in text:
                text = pattern.sub(rewrite, text)
                break
    return text


# Tokens, with units told from prose


MAX_UNIT_WORDS = 5


class Kind(Enum):
    NUMBER = auto()
    OPERATOR = auto()
    POSTFIX = auto()
    FUNCTION = auto()
    OPEN = auto()
    CLOSE = auto()
    RELATION = auto()
    MODULUS = auto()
    UNIT = auto()
    WORD = auto()
    PAUSE = auto()  # punctuation, and relations that are not checked
    UNKNOWN = auto()  # a variable, or any notation that the checker does not follow


class Token(NamedTuple):
    kind: Kind
    text: str
    spaced: bool = True  # from the token before
    price: bool = False


_TOKEN = re.compile(
    r"""[\s$]*+(?:
      (?P<NUMBER>π | (?:[1-9]\d{0,2}(?:,\d{3})++(?!\d) | \d++ | (?<![\w.])(?=\.\d))
          (?:\.\d*+\\overline\{\d++\} | \.\d++(?:\.\.\.|…)? | (?<=\d)))
    | (?P<RELATION>(?:=|≈)\s?(?:approximately|about|roughly|around)\b | (?<![<>!:])=(?![>=?]) | [≈≡]
          | (?:equals|is\ equal\ to)\b)
    | (?P<MODULUS>\(\ ?mod(?:ulo)?\ ?\{?\d{1,9}\}?\ ?\)
          | mod(?:ulo)?\ ?(?:\{\d{1,9}\}|\d{1,9}\b(?![,.]\d)))
    | (?P<OPERATOR>[-+×*÷/^] | (?:plus|minus|times|(?:multiplied|divided)\ by)(?=\ \$?[\d(]))
    | (?P<POSTFIX>[%°] | !(?!=) | percent\b)
    | (?P<FUNCTION>√ | \\(?:frac|binom|root)(?![a-z]) | (?i:gcd|lcm)(?=\ ?\())
    | (?P<OPEN>[(\[{⌊⌈]) | (?P<CLOSE>[)\]}⌋⌉])
    | (?P<WORD>[A-Za-z]++(?:'[a-z]++|-[a-z]{3,}+)*+)
    | (?P<PAUSE>[<>!]=|=>|[;?<>≤≥≠⇒—"•] | \.(?!\.) | ,(?!\d) | :(?<!\d\ :)(?!\d) | :(?<![\d)}\ ]:))
    | (?P<UNKNOWN>\\[a-zA-Z]++|\.++|.))""",
    re.VERBOSE | re.ASCII,
)
_SPELT_OUT = {
    "plus": "+",
    "minus": "-",
    "times": "×",
    "multiplied by": "×",
    "divided by": "÷",
    "percent": "%",
    "equals": "=",
    "is equal to": "=",
}
_PROSE = re.compile(r"(?=.*[aeiouyAEIOU])[A-Za-z][a-z][A-Za-z'-]+|I|[AIOSWHMB][ftnosey]")
END = Token(Kind.PAUSE, "")
BULLET = Token(Kind.PAUSE, "-")


_QUANTITY_ENDS = (Kind.NUMBER, Kind.POSTFIX, Kind.CLOSE, Kind.UNIT)
_DEPEND_ON_CONTEXT = (Kind.WORD, Kind.OPEN)
# Words and small numbers recur in any text.
_CACHED = 2**13


def tokenise(statement: str) -> list[Token]:
    raw = [_token(each.lastgroup, each[0]) for each in _TOKEN.finditer(statement.rstrip(" $"))]
    tokens = [BULLET] if statement.startswith(("- ", "* ")) else []
    end = len(tokens)
    for at, token in enumerate(raw):
        if at >= end:
            if token.kind in _DEPEND_ON_CONTEXT or token.text == "/":
                token, end = _in_context(tokens, raw, at)
            tokens.append(token)
    return tokens


def token_at(tokens: list[Token], at: int) -> Token:
    return tokens[at] if 0 <= at < len(tokens) else END


@lru_cache(_CACHED)
def _token(group: str | None, matched: str) -> Token:
    kind, written = Kind[group or "UNKNOWN"], matched.lstrip(" \t\n\r\f\v$")
    gap, text = matched.removesuffix(written), _SPELT_OUT.get(written, written)
    if kind is Kind.RELATION and len(text) > 1:
        text = "≈"
    elif kind is Kind.MODULUS:
        text = "".join(filter(str.isdigit, text))
    return Token(kind, text, " " in gap, gap.endswith("$"))


def _in_context(before: list[Token], raw: list[Token], at: int) -> tuple[Token, int]:
    """Return the token that those from `at` stand for, and where the next ones start."""
    token, last = raw[at], before[-1] if before else END
    if last.kind in _QUANTITY_ENDS:
        if end := _multiplication_end(before, raw, at):
            return Token(Kind.OPERATOR, "of" if token.text == "of" else "×"), end
        if end := _note_end(raw, at) or (last.kind is not Kind.UNIT and _unit_end(raw, at)):
            words = [word.text for word in raw[at:end] if word.kind is Kind.WORD]
            return Token(Kind.UNIT, " ".join(words)), end
    if token.kind is Kind.WORD and not _is_prose(raw, at):
        return Token(Kind.UNKNOWN, *token[1:]), at + 1
    return token, at + 1


def _multiplication_end(before: list[Token], raw: list[Token], at: int) -> int | None:
    """Find the "x" of "3 x 4", and the "of" of "20% of 50" and "1/4 of the 20"."""
    word, following = raw[at], token_at(raw, at + 1)
    if word.text in ("x", "X"):
        set_apart = word.spaced and following.spaced
        opens = following.text == "(" or following.kind is Kind.FUNCTION
        return at + 1 if following.kind is Kind.NUMBER or (set_apart and opens) else None
    is_share = before[-1].text in ("%", "}", ")") or token_at(before, len(before) - 2).text == "/"
    if word.text != "of" or not is_share:
        return None
    return at + 1 + (following.text == "the")


def _note_end(raw: list[Token], at: int) -> int | None:
    """Find a remark in brackets, as in "10 (left over) + 5"."""
    end = at + 1
    if raw[at].text != "(" or not raw[at].spaced:
        return None
    while token_at(raw, end).kind is Kind.WORD and _is_prose(raw, end):
        end += 1
    return end + 1 if end > at + 1 and token_at(raw, end).text == ")" else None


def _unit_end(raw: list[Token], at: int) -> int | None:
    """Find a unit, as in "8 hours/day", "$2 per egg" and "5 cm^2"."""
    end = at
    for _ in range(MAX_UNIT_WORDS):
        word = end + (token_at(raw, end).text == "/")
        if not _is_unit_word(raw, word, first=word == at):
            break
        end = word + 1
        exponent = "".join(token.text for token in raw[end : end + 4])
        if is_measure(raw[word].text) and exponent.startswith("^"):
            end += 4 if exponent in ("^{2}", "^{3}") else 2
    return end if end > at else None


def _is_unit_word(raw: list[Token], at: int, *, first: bool) -> bool:
    word = token_at(raw, at)
    if word.kind is not Kind.WORD or word.text.lower() in vocabulary.CONNECTIVES:
        return False
    if is_measure(word.text) or (word.text in vocabulary.ORDINALS and not word.spaced):
        return True
    if first and (not word.spaced or word.text == "of"):
        return False
    # A name stands for an unknown: "in 2 years Ann + 5 = 12".
    return (first or word.text.islower()) and _is_prose(raw, at)


def _is_prose(raw: list[Token], at: int) -> bool:
    word = raw[at].text
    if word in ("a", "A"):
        following = token_at(raw, at + 1)
        return following.kind is Kind.WORD and len(following.text) > 2
    return _is_ordinary_word(word)


@lru_cache(_CACHED)
def _is_ordinary_word(word: str) -> bool:
    if word.lower() in vocabulary.OPERATIONS:
        return False
    known = word in vocabulary.CONNECTIVES or word in vocabulary.SHORT_WORDS
    return known or _PROSE.fullmatch(word) is not None

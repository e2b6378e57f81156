"""Rewrite LaTeX, Markdown and Unicode in one plain notation, a statement a line.

Whatever is not known here is left as it stands, and later makes the checker abstain.
"""

import re
from collections.abc import Callable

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
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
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
_REWRITES: list[tuple[str, _Rewrite]] = [
    (r" {2,}", " "),  # from here on, no pattern can stall in a run of spaces
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}"),
    (r"\*\*(?<=[\d)]\*\*)(?=[\d(])| \*\* ", "^"),
    (r"\*\*|`", ""),
    (r"(?:\{,\}|,\\! ?|\\,)(?=\d{3}(?!\d))", ","),
    (r"\^ ?(?:\\circ|\{\\circ\})", "°"),
    # A row that opens with a sign may continue the row above or start afresh.
    (r"\\\\[\s&]{0,20}+(?:\\q?quad ?){0,3}(?=[-+])", " ... "),
    (r"\\\\(?:\[\w{1,6}\])?|\$\$|\\(?:begin|end)\{(?:align|eqn|equation|gather)\w*\*?\}", "\n"),
    (_TEXT + r"(?=\(|\\left\()", r" \1"),  # a function's name stays joined to its argument
    (_TEXT, r" \1 "),
    (r"\\([a-zA-Z]+|.)", lambda match: _COMMANDS.get(match[1], match[0])),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"\\frac ?(\d)", r"\\frac{\1}"),
    (r"√\[(\d)\]", r"\\root{\1}"),
    (r"\bsqrt(?=\()", "√"),
    (r"\{ ?(\d{1,9}) ?\\choose ?(\d{1,9}) ?\}", r"\\binom{\1}{\2}"),
    (r"& ?(?=[=≈≡])|(?<=[=≈≡]) ?&", " "),
    (r"\s+", lambda match: "\n" if "\n" in match[0] else " "),
    (r"(?:; ){1,3}(?=\(? ?mod)", ""),
    # One formula over several lines
    (r"\n(?=[=≈≡+×÷/)}])|(?<=[-+×÷*/({])\n", " "),
    (r"(?<=[.?]) (?<!\.\. )(?=[A-Z])", "\n"),
]
_RULES = [(re.compile(pattern), rewrite) for pattern, rewrite in _REWRITES]

# GSM8K's solutions, and models trained on them, mark a use of the calculator as <<3*4=12>>.
_CALCULATOR_MARK = re.compile(r"<<([^<>\n]{0,200})>>")


def plain(text: str) -> str:
    """Return `text` in plain notation, with any calculator marks as last lines of their own."""
    marks = _CALCULATOR_MARK.findall(text)
    text = " ;\n".join([_CALCULATOR_MARK.sub("", text), *marks]).translate(_CHARACTERS)
    for pattern, rewrite in _RULES:
        text = pattern.sub(rewrite, text)
    return text

"""The words that say whether a formula is meant to follow from what came before."""

import re

from inference.logic.formulas import IMPLIES

_REWRITES = r"expand|expansion|factor(?:s|ed|ing|i[sz]\w+)?\b|distribut|complet\w+ the square"
REWRITING = re.compile(rf"\b(?:{_REWRITES}|simplif)", re.IGNORECASE)
MANIPULATING = re.compile(
    rf"\b(?:{_REWRITES}|simplif|(?:both|each) sides?|like terms|rearrang|isolat|cross.multipl"
    rf"|solv\w+ (?:for|this|it)|{IMPLIES})",
    re.IGNORECASE,
)
# These bring in something besides the formula before.
DIGRESSING = re.compile(
    r"\b(?:substitut\w*|plug\w*|replac\w*|second|first|third|other|another|original|earlier"
    r"|equations|system|since|because|given|using|know|recall|cases?|if|let|suppose|assum\w*"
    r"|set|setting|try|trying|guess|test\w*|want|need|must|check\w*|verif\w*|not|no|wait|mistake|wrong|instead|similarly"
    r"|derivative|differentiat\w*|discriminant|integ\w+|round\w*|roots?|coefficients?|or|when"
    r"|equation \(?\d)\b|n't",
    re.IGNORECASE,
)
OTHER_ARITHMETIC = re.compile(
    r"\b[bp]?mod(?:ulo|ular)?\b|congruen|\bbase[ -]\W?\w\b|\bdigit|matri[xc]|vector|operation",
    re.IGNORECASE,
)
ROUNDED = re.compile(r"\d\.\d")
RESHAPING = re.compile(rf"\b(?:{_REWRITES})", re.IGNORECASE)
# A problem whose equations all hold at once, and one in which they may not.
STATES_SYSTEM = re.compile(r"\b(?:solve|given|system|satisf\w+|such that)\b", re.IGNORECASE)
HAS_CASES = re.compile(r"\b(?:or|when|lines?|graphs?|each|not|pairs?|parts?|points?)\b", re.I)
CONCLUDING = re.compile(
    r"\b(?:so|thus|therefore|hence|then|get|gives?|giving|yields?|obtain|adding|subtracting)\b",
    re.I,
)
# The sentence only mentions its formulas.
DENYING = re.compile(
    r"\b(?:not|no|never|cannot|incorrect|wrong|false|untrue|impossible|invalid|extraneous|absurd"
    r"|fail\w*|reject\w*|contradict\w*|mistake\w*|error|says?|claims?|wrote|student|option)\b|n't",
    re.IGNORECASE,
)

"""Ask a model a question, and read a yes or a no from its reply."""

import re

from inference.backends.protocol import Sample

FORM = 'Give a short reason. Then end with the line "Answer: yes" or "Answer: no".'

_STATED = re.compile(
    r'\banswer(?:\**:[\s*"]{0,6}(yes|no|n/a)\b(?!" or|/| one\b)'
    r'| is[\s*:"]{1,6}(yes|no)\b(?! [a-z]))',
    re.IGNORECASE,
)
# Small models answer first, whatever they are told.
_OPENING = re.compile(r"[\s*]{0,6}(yes|no)\**(?:[.,:!\n]|$)", re.IGNORECASE)


def word_in(sample: Sample) -> str | None:
    """Return "yes", "no" or "n/a". A reply that was cut off might yet have changed its mind."""
    reply = said_in(sample)
    if sample.is_cut_off:
        return None
    opening = _OPENING.match(reply)
    stated = list(map("".join, _STATED.findall(reply))) or ([opening[1]] if opening else [])
    return stated[-1].lower() if stated else None


def said_in(sample: Sample) -> str:
    """Leave out the thinking."""
    return sample.text.rpartition("</think>")[2].strip()

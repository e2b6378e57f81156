"""Find the answer that a solution ends on."""

import re

_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_STATED = re.compile(
    r"(?:^# Answer\s|^#### |^A: |\bAnswer:|\b[Tt]he (?:final )?answer is:?)\s*(.+)", re.MULTILINE
)


def final_answer(text: str) -> str | None:
    """Return the last boxed or stated answer in `text`, as it is written there."""
    if boxed := _last_boxed(text):
        return boxed
    stated: list[str] = _STATED.findall(text)
    return (stated[-1].strip(" *\r").removesuffix(".").strip("*") or None) if stated else None


def _last_boxed(text: str) -> str | None:
    starts = [match.end() for match in _BOXED.finditer(text)]
    if not starts:
        return None
    depth = 1
    for brace in _BRACE.finditer(text, starts[-1]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[starts[-1] : brace.start()].strip()
    return None

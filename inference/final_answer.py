"""Find the answer that a solution ends on."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{(?!\s*\})|[ ]+(?P<bare>-?[\w.]*\w))")
_BRACE = re.compile(r"\\.|[{}]")
_BETWEEN_LISTED_BOXES = re.compile(
    r"(?:[\s$]|\\[][() ]|\\q?quad)*+(?:,|\band\b|\bor\b|\\text\{ ?(?:and|or) ?\})"
    r"(?:[\s$]|\\[][() ]|\\q?quad|\band\b|\bor\b|[a-z] ?=)*+"
)
_MARKER = re.compile(
    r"""
      ^[#*]{1,6}[ ]?(?:final[ ])?answer\b(?=[*:\r\n]|[ ]+[^a-z\s])
    | (?<!\#)\#{4}(?!\#)(?=[^a-z\n]{0,80}+$|.{0,200}+\s*+\Z)  # not a Markdown heading
    | ^(?-i:A):(?=\s)
    | \banswer\**:
    | <answer>
    | \b(?:the|my|our|final|correct)[ ]answer[ ]is\b
      (?![ ](?:correct|incorrect|right|wrong|not|indeed|reasonable|consistent)\b)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_STATEMENT = re.compile(r"[\s*:]*+(\\\[(?s:.*?)\\\]|\$\$(?s:.*?)\$\$|.*)")
_AFTERWORD = re.compile(r"\.\**\s+(?=[A-Z])|,?\s(?:because|since|which)\s|</answer>|\s\\\]$")
_WRAPPING = ' *"“”'
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")


def final_answer(text: str) -> str | None:
    """Return the last boxed or stated answer in `text`, as it is written there."""
    boxed, end = _last_boxed(text)
    stated = _last_stated(text, end)
    # Words after a box usually comment on it. Only a plain value takes its place.
    if stated and (boxed is None or _is_plain_value(stated)):
        return stated
    return boxed


def _last_boxed(text: str) -> tuple[str | None, int]:
    """Return what the last box holds, or the last list of boxes, and where that ends."""
    listed: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        if not _BETWEEN_LISTED_BOXES.fullmatch(text, end, box.start()):
            listed.clear()
        if box["bare"]:
            content, end = box["bare"], box.end()
        elif (closing := _closing_brace(text, box.end())) is not None:
            content, end = text[box.end() : closing].strip(), closing + 1
        else:
            # The text was cut off in mid-answer, so an earlier answer was not its last word.
            return None, box.end()
        listed.append(content)
    return ", ".join(dict.fromkeys(listed)) or None, end


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _last_stated(text: str, start: int) -> str | None:
    end = max((marker.end() for marker in _MARKER.finditer(text, start)), default=None)
    if end is None or not (statement := _STATEMENT.match(text, end)):
        return None
    answer = statement[1].strip()
    if not answer.startswith(("\\[", "$$")):
        answer = _AFTERWORD.split(answer, maxsplit=1)[0]
    return answer.strip(_WRAPPING).removesuffix(".").strip(_WRAPPING) or None


def _is_plain_value(answer: str) -> bool:
    return not _WORD.match(answer) and len(_WORD.findall(answer)) <= 1

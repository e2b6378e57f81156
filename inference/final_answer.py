"""Find the answer that a solution ends on."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{(?!\s*\})|[ ]+(?P<bare>-?[\w.]*\w))")
_BRACE = re.compile(r"\\.|[{}]")
_DEPTHS = {"{": 1, "}": -1}
_BETWEEN_LISTED_BOXES = re.compile(
    r"(?:[\s$]|\\[][() ]|\\q?quad)*+(?:,|\band\b|\bor\b|\\text\{ ?(?:and|or) ?\})"
    r"(?:[\s$]|\\[][() ]|\\q?quad|\band\b|\bor\b|[a-z] ?=)*+"
)
_MARKER = re.compile(
    r"""
      ^[#*]{1,6}[ ]?(?:final[ ])?answer\b(?=[*:\r\n]|[ ]+[^a-z\s])
    | (?<!\#)\#{4}(?!\#)(?=[^a-z\n]{0,80}+$|.{0,200}+\s*+\Z)  # not a Markdown heading
    | ^(?-i:A):(?=\s)
    | \b(?:answer|antwort|réponse|respuesta|resposta|risposta|ответ)\**[ ]?[:：]
    | (?:答案|答え|정답)\**[ ]?(?:[:：]|(?:是|为|為|は|은)(?!正确|错误|否|什么|多少)) | 故选
    | \b(?:the|my)[ ](?:correct|right|best)[ ](?:option|choice)[ ]is\b(?=[\s*:$]*(?-i:\(?[A-J]\b))
    | \b(?:correct|right|best)[ ](?:option|choice)\**:
    | \b(?=(?:option|choice)[ ]\**(?-i:\(?[A-J]\)?)\**[ ]is[ ](?:the[ ])?(?:correct|right)\b)
    | <answer>
    | \b(?:the|my|our|final|correct)[ ]answer[ ]is\b
      (?![ ](?:correct|incorrect|right|wrong|not|indeed|reasonable|consistent)\b)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_STATEMENT = re.compile(r"[\s*:：]*+(\\\[(?s:.*?)\\\]|\$\$(?s:.*?)\$\$|.*)")
_AFTERWORD = re.compile(
    r"\.\**\s+(?=[A-Z])|,?\s(?:because|since|which)\s|</answer>|\s\\\]$|。|，因为|です"
    r"|\sis (?:the )?(?:correct|right)\b"
)
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]{1,80})\*\*")
_NUMBERED = re.compile(r"\w+[.)]\**\s+\w")
_CONCLUSION = re.compile(
    r"(?:So|Therefore|Thus|Hence),? (?!.*\b(?:not?|if|than|need|next|now|first|let|step)\b)"
    r"(?:[A-Za-z\d ,'’$€£%*-]|\\[$%()]|\.(?=\d)){1,200}[.!]"
)
# The number must be what the sentence arrives at: not "by 3" or "after 2 days", and near its end.
_AFTER_PREPOSITION = re.compile(r"\b(?:by|after|before|from|to|with|for|in|on|at|into)\W*$")
_ENDS_SENTENCE = re.compile(r"\W*+(?:\w++ ?){0,2}(?:in total|in all|(?:per|a|every|each) \w+)?\W*")
# With one of these the figure alone is not the quantity, as in "2 dozen" or "5 below zero".
_QUANTITY_WORD = re.compile(
    r"\b(?:dozens?|hundreds?|half|halves|quarters?|thirds?|twice|double|below|minus|negative|zero"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?:-\\?\$?)?\.?\d(?:[\d,.]*\d)?(?:\\?%| (?:thousand|[mb]illion))?")
# Bold words are as often a heading or an emphasis.
_VALUE = re.compile(r"(?:\\\(|\\?[$€£¥]|\s|[a-z] ?=)*(?:[-−]?\.?\d|\\[a-z])|\(?[A-J][).]?$")
_WRAPPING = ' *"“”'
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")


def stated_answer(text: str) -> str | None:
    """Return the last boxed or stated answer in `text`, as it is written there."""
    boxed, end = _last_boxed(text)
    stated = _last_stated(text, end)
    # Words after a box usually comment on it. Only a plain value takes its place.
    if stated and (boxed is None or _is_plain_value(stated)):
        return stated
    return boxed


def final_answer(text: str) -> str | None:
    """As `stated_answer`, but `text` is a whole solution, whose last line may only conclude."""
    if (answer := stated_answer(text)) or _BOX.search(text):
        return answer
    line = text.rstrip().rpartition("\n")[2].strip()
    return _in_bold(line) or _concluded(line)


def _concluded(line: str) -> str | None:
    """Read a last line that is one sentence such as "So, she has 18 eggs.", with one number."""
    if not _CONCLUSION.fullmatch(line):
        return None
    numbers = list(_NUMBER.finditer(line))
    if len(numbers) != 1 or _QUANTITY_WORD.search(line):
        return None
    before, after = line[: numbers[0].start()], line[numbers[0].end() :]
    is_result = _ENDS_SENTENCE.fullmatch(after) and not _AFTER_PREPOSITION.search(before)
    return numbers[0][0] if is_result else None


def _in_bold(line: str) -> str | None:
    values = [
        each for each in _BOLD.finditer(line) if _VALUE.match(each[1]) and not each[1].endswith(":")
    ]
    if len(values) != 1 or _is_heading(values[0], line):
        return None
    if _QUANTITY_WORD.search(" ".join(line[values[0].end() :].split()[:4])):
        return None
    return values[0][1].strip().removesuffix(".")


def _is_heading(bold: re.Match[str], line: str) -> bool:
    """As in "**3. Add them**", or "**2.** Add them"."""
    opens_line = not line[: bold.start()].strip("#-* ")
    return line.endswith(":") or (opens_line and bool(_NUMBERED.match(line, bold.start(1))))


def _last_boxed(text: str) -> tuple[str | None, int]:
    """Return what the last box holds, or the last list of boxes, and where that ends."""
    listed: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        if listed and not _BETWEEN_LISTED_BOXES.fullmatch(text, end, box.start()):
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
        depth += _DEPTHS.get(brace[0], 0)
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

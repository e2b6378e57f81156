"""The records of JSON Lines, of a JSON list, or of an object that wraps lists of them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from annotate.errors import InvalidError
from annotate.formats import limits
from annotate.formats.files import raw
from annotate.formats.files.log_files import with_header
from annotate.formats.files.raw import ParseOptions, RawRecord
from annotate.formats.json_values import decoded
from annotate.formats.logs.inspect_logs import NO_SAMPLES
from annotate.formats.logs.span_records import CONTAINERS, SPAN_LISTS
from annotate.formats.tables.columns import RECORD_NAMES, plain_name
from training.splits import SPLIT_NAMES

_WRAPPING_KEYS = frozenset(
    {"data", "results", "records", "rows", "items", "entries", "examples", "instances", "dataset"}
    | {"traces", "problems", "questions", "samples", "outputs", "predictions", "tasks", "runs"}
    | SPLIT_NAMES.keys()
)
# A comment, or the fence around JSON that was copied from a chat.
_ASIDES = ("#", "//", "```")
_OPENS_DOCUMENT = re.compile(r'(?:\[|\{[ \t]*[\r\n]\s*")')
_FIRST_KEY = r'[\s\[]*\{\s*"'
_OPENS_SPANS = re.compile(
    _FIRST_KEY + r'(?:(?:(?:trace|result)"\s*:\s*\{\s*")?resource_?(?:spans|logs)"'
    r'|(?=(?:batches|resource|scope_?spans)").*?"(?:scope|instrumentation_?library)_?spans"'
    r'|data"\s*:\s*\[\s*\{\s*"(?:traceID"\s*:\s*"\w*"\s*,\s*"spans|processes)"'
    r'|spans"\s*:\s*\[.*?"span_?id")',
    re.DOTALL | re.IGNORECASE,
)
_OPENS_INSPECT = re.compile(
    _FIRST_KEY + r'(?:(?:version|status)"\s*:\s*"?\w+"?\s*,\s*")*eval"\s*:\s*\{.*?"task_id"',
    re.DOTALL,
)
_KEY = re.compile(r'\s*[{,]?\s*"((?:[^"\\\n]++|\\.)*+)"\s*:\s*')
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:\#|//|```).*\n|```\Z)*+")
_UP_TO_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\\n]++|\\.)*+")*+')
_NOT_AN_OBJECT = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"|[^,\n\[\]{}])++')
# Reading stops at a line that is this many times the limit for a record.
_ENDLESS = 8
# Enough to see a whole key or comment.
_LOOK_AHEAD = 1000
_MAX_NAMED = 10
_PANDAS_SCHEMA = "schema"
_NEVER_CLOSED = "The list is never closed: the file may be cut short."
_scan = json.JSONDecoder().raw_decode


def json_records(text: IO[str], opening: str, options: ParseOptions) -> Iterator[RawRecord]:
    """`opening` is the start of the text, from its first bracket."""
    if _OPENS_INSPECT.match(opening):
        return _Document(text).inspect_samples()
    # One batch a line is read by lines, so that a broken line loses no others.
    if _OPENS_SPANS.match(opening) and (_OPENS_DOCUMENT.match(opening) or "\n" not in opening):
        return _Document(text).spans()
    if _is_wrapper(opening, options):
        return _Document(text).wrapped_records()
    return _Document(text).records() if _OPENS_DOCUMENT.match(opening) else line_records(text)


def line_records(text: IO[str]) -> Iterator[RawRecord]:
    longest, filled = limits.longest_json_record(), 0
    for number, line in enumerate(iter(lambda: text.readline(longest), ""), 1):
        if len(line) == longest and not line.endswith("\n"):
            yield RawRecord(number, fault=limits.TOO_LONG)
            _skip_line(text)
            continue
        content = line.lstrip("\ufeff").strip().removesuffix("\x1a")
        if content and not content.startswith(_ASIDES):
            filled = number
            yield RawRecord(number, content.removesuffix(","))
        elif number - filled > limits.MAX_EMPTY_LINES_IN_A_ROW:
            raise InvalidError(limits.TOO_EMPTY)


def _skip_line(text: IO[str]) -> None:
    for _ in range(1 + _ENDLESS * limits.MAX_RECORD_CHARACTERS // raw.CHUNK):
        if not (part := text.readline(raw.CHUNK)) or part.endswith("\n"):
            return
    raise InvalidError("The line never ends.")


def _is_wrapper(opening: str, options: ParseOptions) -> bool:
    """Say whether the file is one object that is no record itself, and holds a list of them."""
    at, wraps = 0, False
    while key := _KEY.match(opening, at):
        name, is_list = plain_name(key[1]), bool(_LIST_OF_OBJECTS.match(opening, key.end()))
        # A Label Studio task has `annotations`, and perhaps a list of `predictions`.
        is_task = name == "annotations" and opening.startswith("[", key.end())
        if name in RECORD_NAMES or name in options.mapped or is_task:
            return False
        wraps |= is_list and name in _WRAPPING_KEYS
        try:
            at = _scan(opening, key.end())[1]
        except (ValueError, RecursionError):
            return wraps
    return wraps and "{" not in opening[at:]


class _Document:
    """Finds a broken record's end by its brackets, so that the others can still be read."""

    def __init__(self, text: IO[str]) -> None:
        self.text = text
        self.buffer = ""
        self.at = 0
        self.line = 1
        self.lists = 0
        self.unread_lists: list[str] = []

    def inspect_samples(self) -> Iterator[RawRecord]:
        header, has_samples = None, False
        with self._faults() as faults:
            while self._next_character():
                for name in self._keys():
                    if name == "samples" and self._next_character() == "[":
                        for sample in self._list():
                            has_samples = True
                            yield with_header(sample, header)
                    elif name == "eval":
                        header = decoded(self._record().text)
                    else:
                        self._record()
        yield from faults or ([] if has_samples else [RawRecord(1, fault=NO_SAMPLES)])

    def spans(self) -> Iterator[RawRecord]:
        """Yield each span as a batch of one, however many the file's batches hold."""
        # So that a file with none is still known for one of spans, and refused.
        yield RawRecord(1, '{"scopeSpans": []}')
        with self._faults() as faults:
            while self._next_character():
                line, names = self.line, set[str]()
                yield from self._spans(names, 0)
                if names == {""}:
                    yield RawRecord(line, fault="The file holds spans, and this is none.")
        yield from faults

    def _spans(self, names: set[str], depth: int) -> Iterator[RawRecord]:
        for name in self._keys(depth):
            names.add(name if name in CONTAINERS or name == "resourceMetrics" else "")
            if name in SPAN_LISTS and self._next_character() == "[":
                for span in self._list():
                    yield RawRecord(span.line, f'{{"scopeSpans": [{span.text}]}}')
            elif name in CONTAINERS:
                yield from self._spans(set(), depth + 1)
            else:
                self._record()

    def _keys(self, depth: int = 0) -> Iterator[str]:
        """Yield each name in the next object, or list of objects. The caller takes its value."""
        if depth > limits.MAX_DEPTH:
            raise InvalidError(limits.TOO_DEEP)
        if (opening := self._next_character()) not in ("[", "{"):
            self._record()
            return
        self.at += 1
        while (character := self._next_character()) != ("]" if opening == "[" else "}"):
            if not character:
                raise InvalidError(_NEVER_CLOSED)
            if opening == "[":
                yield from self._keys(depth + 1)
            else:
                name = self._key()
                if not self._next_character():
                    raise InvalidError(_NEVER_CLOSED)
                yield name
        self.at += 1

    def _key(self) -> str:
        if not (key := _KEY.match(self.buffer, self.at)):
            raise InvalidError("Not valid JSON: a name has no value.")
        self._take(key.end() - self.at)
        return key[1]

    @contextmanager
    def _faults(self) -> Iterator[list[RawRecord]]:
        faults: list[RawRecord] = []
        try:
            yield faults
        except InvalidError as error:
            faults.append(RawRecord(self.line, fault=f"{error} Nothing after it was read."))

    def wrapped_records(self) -> Iterator[RawRecord]:
        """Hold one record back, so that the last can carry a warning about unread lists."""
        held = None
        for record in self.records(wrapped=True):
            if held is not None:
                yield held
            held = record
        if held is not None:
            held.warnings = tuple(
                f"`{name[:40]}` was not read. If it holds records, give them a file of their own."
                for name in self.unread_lists[:_MAX_NAMED]
            )
            yield held

    def records(self, *, wrapped: bool = False) -> Iterator[RawRecord]:
        with self._faults() as faults:
            if wrapped:
                yield from self._wrapper()
            while self._next_character():
                yield from self._list() if self.buffer[self.at] == "[" else [self._record()]
        yield from faults

    def _wrapper(self) -> Iterator[RawRecord]:
        self._next_character()
        self.at += 1
        while self._next_character() == '"':
            key = self._key()
            name, opening = plain_name(key), self._next_character()
            if opening == "[" and name in _WRAPPING_KEYS:
                for record in self._list():
                    record.split = SPLIT_NAMES.get(name)
                    yield record
            elif (
                opening and _LIST_OF_OBJECTS.search(self._record().text) and name != _PANDAS_SCHEMA
            ):
                self.unread_lists.append(key)
        if self._next_character() == "}":
            self.at += 1

    def _list(self) -> Iterator[RawRecord]:
        self.at += 1
        self.lists += 1
        while (character := self._next_character()) != "]":
            if not character:
                raise InvalidError(_NEVER_CLOSED)
            record = self._record()
            record.list_number = self.lists
            yield record
        self.at += 1

    def _record(self) -> RawRecord:
        line = self.line
        return RawRecord(line, self._take(self._record_length()))

    def _next_character(self) -> str:
        while True:
            self._take(self._run(_BETWEEN_RECORDS, 0))
            if len(self.buffer) - self.at > _LOOK_AHEAD or not self._read_more():
                return self.buffer[self.at : self.at + 1]

    def _record_length(self) -> int:
        if self.buffer[self.at] not in "[{":
            return self._length_of_plain_value()
        with suppress(ValueError, RecursionError):
            return _scan(self.buffer, self.at)[1] - self.at
        return self._length_by_brackets()

    def _length_of_plain_value(self) -> int:
        while True:
            length = max(1, self._run(_NOT_AN_OBJECT, 0))
            is_near_the_end = len(self.buffer) - self.at - length < 10_000
            if not is_near_the_end or not self._read_on():
                return length

    def _length_by_brackets(self) -> int:
        length = depth = 0
        while True:
            length += self._run(_UP_TO_BRACKET, length)
            stop = self.buffer[self.at + length : self.at + length + 1]
            if stop and stop != '"':
                length += 1
                depth += 1 if stop in "[{" else -1
                if depth == 0:
                    return length
                if depth > 1000 * limits.MAX_DEPTH:
                    raise InvalidError(limits.TOO_DEEP)
            elif (line_end := self.buffer.find("\n", self.at + length)) >= 0:
                length = line_end - self.at  # a string left open: pick up at the next line
            elif not self._read_on():
                raise InvalidError("The record is never closed: a bracket or quote is missing.")

    def _run(self, pattern: re.Pattern[str], offset: int) -> int:
        match = pattern.match(self.buffer, self.at + offset)
        return match.end() - match.start() if match else 0

    def _take(self, length: int) -> str:
        taken = self.buffer[self.at : self.at + length]
        self.at += length
        self.line += taken.count("\n")
        return taken

    def _read_on(self) -> bool:
        """Read more of the record at hand, unless it is too long already."""
        if len(self.buffer) - self.at > limits.longest_json_record():
            raise InvalidError(limits.TOO_LONG)
        return self._read_more()

    def _read_more(self) -> bool:
        chunk = self.text.read(max(raw.CHUNK, (len(self.buffer) - self.at) // 2))
        self.buffer, self.at = self.buffer[self.at :] + chunk, 0
        return bool(chunk)

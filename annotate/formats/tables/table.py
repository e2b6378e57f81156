"""Any other table or JSON record: its columns are recognised by their usual names."""

import json
import re
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import native_format
from annotate.formats.chat_templates import Prompt, parse_prompt
from annotate.formats.protocol import ReadContext
from annotate.formats.records import Json, Step, TraceRecord
from annotate.formats.tables.columns import (
    GOLD_NAMES,
    NAMES,
    NUMBERED_STEP,
    RECORD_NAMES,
    USUAL,
    plain_name,
)
from annotate.formats.tables.labels import labelled_trace, take_labels
from annotate.formats.tables.map_advice import is_descriptive, likely_flags, map_flag

_TEXT_KEYS = ("text", "content", "step_text", "step", "explanation", "reasoning", "description")
_RATING_KEYS = ("rating", "label", "correct", "is_correct")

PASSAGES = ("context", "passage")
CHOICES = ("choices", "options")
_LETTERED = re.compile(r"\(?[Aa] ?[).:]")

# Two columns that could hold the same field are an error, except for these fields.
_HARMLESS = ("id", "annotator", "final_answer")

NO_PROBLEM = "No field holds the problem."
_TEMPLATE = "The problem is the user's last turn in a chat template, which was kept in meta."
NOT_BY_RECORD = (
    "This is a whole table in one object, not a record. Save it a record a line, "
    'as with pandas\' to_json(orient="records", lines=True).'
)


def matches(fields: Json) -> bool:
    return not NAMES["problem"].isdisjoint(fields)


def read(fields: Json, context: ReadContext) -> list[TraceRecord]:
    if not matches(fields):
        raise no_problem(fields)
    row = TableRow(fields)
    problem = row.problem()
    if prompt := isinstance(problem, str) and parse_prompt(problem):
        row.for_meta["chat_template"], problem = problem, prompt.question
    native = {"problem": problem if "problem" in context.mapping else row.with_parts(problem)}
    native |= row.trace()
    if prompt and isinstance(native.get("response"), str):
        native["response"] = prompt.continued(native["response"])
    has_trace = len(native) > 1
    if not has_trace:
        row.check_no_trace()
    for ours in ("answer", "reference_solution"):
        native[ours] = _cell_text(row.take(ours))
    if has_trace or fields.get("final_answer") is not None:
        native["final_answer"] = _cell_text(row.take("final_answer"))
    own_id = row.take("id")
    native["id"] = own_id if type(own_id) is int else _cell_text(own_id)
    labels = take_labels(row.left, row.warnings, context) if has_trace else None
    if labels:
        _check_no_gap(fields)
    annotator = _cell_text(row.take("annotator")) if labels else None
    trace = labelled_trace(native | row.rest(), labels, annotator, context)
    trace.warnings += row.all_warnings()
    if prompt:
        _add_context(trace, prompt)
    return [trace]


def _add_context(trace: TraceRecord, prompt: Prompt) -> None:
    """One more step would move any labels."""
    trace.warnings.append(_TEMPLATE)
    if prompt.before and trace.steps and not (trace.annotations or trace.suggestions):
        trace.steps, trace.separators = [Step(prompt.context, "system"), *trace.steps], None


def no_problem(fields: Json) -> InvalidError:
    advice = f" Say which is which, as in {flags}." if (flags := likely_flags(fields)) else ""
    return InvalidError(f"{NO_PROBLEM} Found: {names_in(fields)}.{advice}")


def names_in(fields: Json) -> str:
    return ", ".join(key[:40] for key in list(fields)[:12]) or "no fields"


class TableRow:
    """A record whose fields are taken one by one. What is left goes into `meta`."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.left = dict(fields)
        # For `meta`, though a field of ours has the name.
        self.for_meta: Json = {}
        self.guesses: list[str] = []
        self.warnings: list[str] = []

    def take(self, ours: str, kinds: tuple[type, ...] = (object,)) -> Any:
        # Every row asks for each of our fields, and has few of them.
        if not (held := {n for n in NAMES[ours].intersection(self.left) if self._holds(n, kinds)}):
            return None
        tiers = [[name for name in tier if name in held] for tier in self._tiers(ours)]
        best = next(filter(None, tiers))
        value = self.left.pop(best[0])
        others = (n for tier in tiers for n in tier if n != best[0])
        # Beside a response, `reasoning` is the thinking that led to it.
        other_names = [n for n in others if n != "reasoning" and not _same(self.left[n], value)]
        if other_names and ours not in _HARMLESS:
            choice = f"--map {ours}={best[0]} or --map {ours}={other_names[0]}"
            if other_names[0] in best:
                raise InvalidError(
                    f"Both `{best[0]}` and `{other_names[0]}` could hold the {ours}. "
                    f"Choose: {choice}."
                )
            self.warnings.append(
                f"`{best[0]}` was taken for the {ours}, not `{other_names[0]}`. "
                f"To change that, import with --map {ours}={other_names[0]}."
            )
        if best[0] != ours:
            self.guesses.append(f"{ours}={best[0]}")
        return value

    def _tiers(self, ours: str) -> tuple[tuple[str, ...], ...]:
        # Beside our own `problem`, `answer` is our own too.
        return ((ours,), *USUAL[ours]) if "problem" in self.fields else USUAL[ours]

    def _holds(self, name: str, kinds: tuple[type, ...]) -> bool:
        value = self.left.get(name)
        is_empty = not value.strip() if isinstance(value, str) else value in (None, [])
        return not is_empty and isinstance(value, kinds)

    def problem(self) -> Any:
        # In Alpaca's layout, `input` is what the instruction works on.
        is_alpaca = self._holds("instruction", (str,)) and self._holds("input", (str,))
        if is_alpaca and NAMES["problem"] & self.fields.keys() == {"instruction", "input"}:
            self.guesses.append("problem=instruction and input")
            return f"{self.left.pop('instruction')}\n\n{self.left.pop('input')}"
        problem = self.take("problem")
        return "" if problem is None else _unwrapped(problem)

    def with_parts(self, problem: Any) -> Any:
        if not isinstance(problem, str) or not problem.strip():
            return problem
        parts = _take_passage_and_choices(problem, self.left)
        self.warnings += [
            f"`{name}` was joined to the problem. To leave it out, name the problem with --map."
            for name in parts
        ]
        if "answer_index" in self.left.keys() - self.fields.keys():
            self.warnings.append("`answer` was read as a choice's index from 0, and lettered.")
        return "\n\n".join([problem, *parts.values()])

    def trace(self) -> Json:
        own_response = self._holds("response", (str, list)) and not self._holds("steps", (object,))
        steps = None if own_response else self.take("steps", (str, list))
        if isinstance(steps := steps or _take_numbered_steps(self.left), list):
            steps, beside = _as_our_steps(steps)
            self.left = beside | self.left
            return {"steps": steps}
        response = steps or _unwrapped(_reply(self.take("response", (str, list, dict))))
        if isinstance(response, list):
            name = next(n for n in self.fields if n in NAMES["response"] and n not in self.left)
            self.warnings.append(
                "The response is a list, which was read as its steps. "
                f"If each entry is a whole solution, import with --map samples={name}."
            )
            return {"steps": response}
        if response is None and self.left.keys() & NAMES["ratings"] and "solution" in self.left:
            self.guesses.append("response=solution")
            response = self.left.pop("solution")
        response = self._after_thinking(response)
        return {} if response is None else {"response": response}

    def _after_thinking(self, response: Any) -> Any:
        if not isinstance(response or "", str) or "</think>" in (response or ""):
            return response
        thinking = self.take("thinking", (str,))
        if thinking is None or thinking.strip() in (response or ""):
            return response
        thinking = thinking.strip().removeprefix("<think>").removesuffix("</think>").strip()
        return f"<think>\n{thinking}\n</think>\n\n{response or ''}".rstrip()

    def check_no_trace(self) -> None:
        if self._holds("solution", (object,)):
            ours = "steps" if isinstance(self.left["solution"], list) else "response"
            raise InvalidError(
                f"`solution` may be the trace or a reference. Say which: --map {ours}=solution "
                "or --map reference_solution=solution."
            )
        if self._answer_may_be_the_trace():
            self.for_meta["answer"] = self.left.pop("answer")
            self.warnings.append(
                "`answer` was kept in meta, as another column holds the reference. "
                "If it is the trace, import with --map response=answer."
            )
            return
        if self.fields.keys() & (NAMES["steps"] | NAMES["response"] | {"reference_solution"}):
            return
        if others := [
            name
            for name, value in self.left.items()
            if native_format.may_be_a_trace(name, value) and not is_descriptive(name)
        ]:
            ours = "steps" if isinstance(self.left[others[0]], list) else "response"
            self.warnings.append(
                "No column was taken for the trace, so the problem came in alone. "
                f"If there is one, name it, as in {map_flag(ours, others[0][:100])}."
            )

    def _answer_may_be_the_trace(self) -> bool:
        golds = [self.left[name] for name in GOLD_NAMES if self._holds(name, (object,))]
        if not golds or not self._holds("answer", (str,)):
            return False
        answer = self.left["answer"]
        is_ours = "problem" in self.fields and not native_format.may_be_a_trace("", answer)
        return not is_ours and not any(_same(answer, gold) for gold in golds)

    def rest(self) -> Json:
        """Our other fields pass where they have our shape. Any other `history` goes into meta."""
        ours = {name: v for name, v in self.left.items() if native_format.has_our_shape(name, v)}
        others = {
            name: value
            for name, value in self.left.items()
            if name not in ours and not (name in native_format.FIELDS and value in (None, "", []))
        }
        return ours | {"meta": others | self.for_meta | ours.get("meta", {})}

    def all_warnings(self) -> list[str]:
        guessed = (
            f"Guessed from their names: {', '.join(self.guesses)}. "
            "--map overrides a guess, and --ignore switches one off."
        )
        return [guessed, *self.warnings] if self.guesses else self.warnings


def _reply(value: Any) -> Any:
    """Preference data repeats the user's turn before each reply."""
    if not isinstance(value, list):
        return value
    asked = [n for n, m in enumerate(value) if isinstance(m, dict) and m.get("role") == "user"]
    return value[asked[0] + 1 :] if len(asked) == 1 else value


def _unwrapped(value: Any) -> Any:
    """Trainers wrap a prompt or a completion in a list of one text, or of chat messages."""
    if not isinstance(value, list):
        return value
    said = [entry.get("content") if isinstance(entry, dict) else None for entry in value]
    if all(isinstance(text, str) for text in said):
        return "\n\n".join(map(str, said))
    return value[0] if len(value) == 1 and isinstance(value[0], str) else value


def _same(one: Any, other: Any) -> bool:
    return (_cell_text(one) or "").strip() == (_cell_text(other) or "").strip()


def _cell_text(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return native_format.as_text(value)


def _take_numbered_steps(fields: Json) -> list[str] | None:
    """Remove the columns `step_1`, `step_2` and so on, and return their texts."""
    texts = [native_format.as_text(fields.pop(name)) for name in _numbered(fields)]
    return [text for text in texts if text] or None


def _check_no_gap(fields: Json) -> None:
    """Labels may count the columns or the steps, and after an empty cell these differ."""
    for name, following in pairwise(_numbered(fields)):
        if fields[name] in (None, "") and fields[following] not in (None, ""):
            raise InvalidError(
                f"`{name}` is empty but `{following}` is not, so the labels could land on the "
                "wrong steps. Fill the cell, or close the gap and count the labels again."
            )


def _numbered(fields: Json) -> list[str]:
    found = filter(None, map(NUMBERED_STEP.fullmatch, fields))
    return [match[0] for match in sorted(found, key=lambda match: int(match[1]))]


def _as_our_steps(steps: list[Any]) -> tuple[list[Any], Json]:
    """Return the texts of steps that are someone else's objects, and their other keys as lists."""
    if native_format.are_our_steps(steps) or not all(isinstance(step, dict) for step in steps):
        return steps, {}
    key = next((k for k in _TEXT_KEYS if all(isinstance(s.get(k), str) for s in steps)), None)
    if key is None:
        raise InvalidError("Each step is an object, but it has no `text` or `content`.")
    others = [{k: v for k, v in step.items() if k != key} for step in steps]
    beside: Json = {"step_fields": others} if any(others) else {}
    if rated := next((k for k in _RATING_KEYS if k in steps[0]), None):
        beside["step_labels"] = [step.get(rated) for step in steps]
    return [step[key] for step in steps], beside


def _take_passage_and_choices(problem: str, fields: Json) -> dict[str, str]:
    """Remove from `fields` what the problem lacks, and return it as text, by its column."""
    parts = {name: fields[name] for name in PASSAGES if isinstance(fields.get(name), str)}
    parts |= {name: lettered_choices(fields.get(name)) for name in CHOICES}
    parts = {n: text for n, text in parts.items() if text and not is_within(fields[n], problem)}
    if "choices" in parts:
        _letter_the_answer(fields)
    for name in parts:
        del fields[name]
    return parts


def is_within(value: Any, text: str) -> bool:
    """Say whether `text` has all of a text or of a list of texts, whatever the spacing."""
    squeezed, entries = "".join(text.split()), value if isinstance(value, list) else [value]
    if len(entries) > len(ascii_uppercase) or not all(isinstance(e, str) for e in entries):
        return False
    # Choices such as 4 and 6 may be in a question that does not offer them.
    is_listed = len(entries) == 1 or re.search(r"\b[Bb] ?[).:]", text) is not None
    return is_listed and all("".join(entry.split()) in squeezed for entry in entries)


def lettered_choices(choices: Any) -> str | None:
    if not isinstance(choices, list) or not 1 < len(choices) <= len(ascii_uppercase):
        return None
    if not all(type(choice) in (str, int, float) for choice in choices):
        return None
    if _LETTERED.match(str(choices[0])) and str(choices[1]).lstrip("(")[:1] in ("B", "b"):
        return "\n".join(map(str, choices))
    return "\n".join(f"{a}. {choice}" for a, choice in zip(ascii_uppercase, choices, strict=False))


def _letter_the_answer(fields: Json) -> None:
    """MMLU's `answer` is an index from 0, where a trace ends on a letter."""
    answer, choices = str(fields.get("answer")), [str(choice) for choice in fields["choices"]]
    letters = {str(index): ascii_uppercase[index] for index in range(len(choices))}
    # Without MMLU's `subject`, an answer that is itself a choice may be just that.
    is_index = answer in letters and ("subject" in fields or answer not in choices)
    if is_index and "answer_index" not in fields:
        fields |= {"answer": letters[answer], "answer_index": int(answer)}


def is_a_frame(fields: Json) -> bool:
    if isinstance(fields.get("columns"), list) and isinstance(fields.get("data"), list):
        return True
    values = list(fields.values())
    if values and all(isinstance(value, dict) for value in values):
        is_by_row = not RECORD_NAMES.isdisjoint(map(plain_name, values[0]))
        is_by_column = len(values) > 1 or all(map(str.isdecimal, values[0]))
        is_even = all(value.keys() == values[0].keys() for value in values)
        return is_even and (is_by_column or (is_by_row and all(map(str.isdecimal, fields))))
    is_lists = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    return is_lists and any(_are_texts(fields[name]) for name in RECORD_NAMES & fields.keys())


def _are_texts(values: list[object]) -> bool:
    return len(values) > 1 and all(isinstance(value, str) for value in values)

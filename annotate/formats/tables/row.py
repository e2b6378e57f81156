"""A record of no known format, whose fields are told by their usual names."""

import json
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.records import Json
from annotate.formats.tables.columns import GOLD_NAMES, NAMES, USUAL
from annotate.formats.tables.problem_parts import take_parts
from annotate.formats.tables.table_steps import as_our_steps, take_numbered_steps

# Two columns that could each be the trace or its reference stop the import. For these they don't.
_HARMLESS = ("id", "annotator", "final_answer")


class Row:
    """A record whose fields are taken one by one. What is left goes into `meta`."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.left = dict(fields)
        # For `meta`, though a field of ours has the name.
        self.aside: Json = {}
        self.guesses: list[str] = []
        self.warnings: list[str] = []

    def take(self, ours: str, kinds: tuple[type, ...] = (object,)) -> Any:
        tiers = [[n for n in tier if self._holds(n, kinds)] for tier in self._tiers(ours)]
        if not (best := next(filter(None, tiers), None)):
            return None
        value = self.left.pop(best[0])
        others = (n for tier in tiers for n in tier if n != best[0])
        # Beside a response, `reasoning` is the thinking that led to it.
        rivals = [n for n in others if n != "reasoning" and not _same(self.left[n], value)]
        if rivals and ours not in _HARMLESS:
            choice = f"--map {ours}={best[0]} or --map {ours}={rivals[0]}"
            if rivals[0] in best:
                raise InvalidError(
                    f"Both `{best[0]}` and `{rivals[0]}` could hold the {ours}. Choose: {choice}."
                )
            self.warnings.append(
                f"`{best[0]}` was taken for the {ours}, not `{rivals[0]}`. "
                f"To change that, import with --map {ours}={rivals[0]}."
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
        return "" if problem is None else _spoken(problem)

    def with_parts(self, problem: Any) -> Any:
        if not isinstance(problem, str) or not problem.strip():
            return problem
        parts = take_parts(problem, self.left)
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
        if isinstance(steps := steps or take_numbered_steps(self.left), list):
            steps, beside = as_our_steps(steps)
            self.left = beside | self.left
            return {"steps": steps}
        response = steps or _spoken(_reply(self.take("response", (str, list, dict))))
        if isinstance(response, list):
            self.warnings.append(
                "The response is a list, which was read as its steps. "
                "If each entry is a whole solution, import with --map samples=COLUMN."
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
            self.aside["answer"] = self.left.pop("answer")
            self.warnings.append(
                "`answer` was kept in meta, as another column holds the reference. "
                "If it is the trace, import with --map response=answer."
            )
            return
        if self.fields.keys() & (NAMES["steps"] | NAMES["response"] | {"reference_solution"}):
            return
        if others := [name for name in self.left if traces.may_be_a_trace(name, self.left[name])]:
            ours = "steps" if isinstance(self.left[others[0]], list) else "response"
            self.warnings.append(
                "No column was taken for the trace, so the problem came in alone. "
                f"If there is one, name it, as in --map {ours}={others[0][:40]}."
            )

    def _answer_may_be_the_trace(self) -> bool:
        golds = [self.left[name] for name in GOLD_NAMES if self._holds(name, (object,))]
        if not golds or not self._holds("answer", (str,)):
            return False
        answer = self.left["answer"]
        is_ours = "problem" in self.fields and not traces.may_be_a_trace("", answer)
        return not is_ours and not any(_same(answer, gold) for gold in golds)

    def rest(self) -> Json:
        """Our other fields pass where they have our shape. A stranger's `history` is just meta."""
        ours = {name: v for name, v in self.left.items() if traces.has_our_shape(name, v)}
        others = {
            name: value
            for name, value in self.left.items()
            if name not in ours and not (name in traces.FIELDS and value in (None, "", []))
        }
        return ours | {"meta": others | self.aside | ours.get("meta", {})}

    def all_warnings(self) -> list[str]:
        guessed = f"Guessed from their names: {', '.join(self.guesses)}. --map overrides a guess."
        return [guessed, *self.warnings] if self.guesses else self.warnings


def _reply(value: Any) -> Any:
    """Preference data repeats the user's turn before each reply."""
    if not isinstance(value, list):
        return value
    asked = [n for n, m in enumerate(value) if isinstance(m, dict) and m.get("role") == "user"]
    return value[asked[0] + 1 :] if len(asked) == 1 else value


def _spoken(value: Any) -> Any:
    """Trainers wrap a prompt or a completion in a list of one text, or of chat messages."""
    if not isinstance(value, list):
        return value
    said = [entry.get("content") if isinstance(entry, dict) else None for entry in value]
    if all(isinstance(text, str) for text in said):
        return "\n\n".join(map(str, said))
    return value[0] if len(value) == 1 and isinstance(value[0], str) else value


def _same(one: Any, other: Any) -> bool:
    return (cell_text(one) or "").strip() == (cell_text(other) or "").strip()


def cell_text(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return traces.as_text(value)

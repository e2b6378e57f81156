"""Read files of traces for the commands that need no project."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.formats.reader import ParsedTrace, read_file
from annotate.formats.records import TraceRecord
from annotate.imports.importer import ImportChoices
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError, opened
from annotate.models import Project
from annotate.reward_models.training_data import alternative_examples, example_of
from annotate.traces.identity import trace_digest
from annotate.words import pluralize
from training.data import Example
from training.splits import Split, hashed_split, problem_digest

_FOR_PROJECTS = (
    *("split", "source", "match", "gold", "unnamed_labels"),
    *("without_labels", "without_annotations"),
)


def add_reading_flags(parser: CommandParser) -> None:
    add_flags(parser.add_argument_group("reading a file"), ImportChoices, besides=_FOR_PROJECTS)


def add_outcome_flag(parser: CommandParser) -> None:
    parser.add_argument(
        "--outcome-field",
        metavar="NAME",
        type=text,
        help="a field that is true where the final answer is right; default: grade it by `answer`",
    )


class TraceFiles:
    """A record that cannot be read is reported, and the rest go on."""

    def __init__(
        self,
        command: SteplabelCommand,
        names: Sequence[str],
        options: dict[str, Any],
        project: Project | None = None,
    ) -> None:
        """Raw text is split by the rule of the `project`, if there is one."""
        try:
            reading = {name: options[name] for name in options.keys() - _FOR_PROJECTS}
            choices = from_flags(reading, ImportChoices)
            # For training and evaluation, a file's labels are the ground truth.
            choices.labelled_by = choices.labelled_by or "people"
            self._how = choices.options(project)
        except InvalidError as error:
            raise UsageError(str(error)) from None
        self._command, self._names = command, names
        self.rejected = 0

    def readings(self) -> Iterator[ParsedTrace]:
        for name in self._names:
            first, count, warnings = None, 0, Counter[str]()
            folder = None if name == "-" else str(Path(name).absolute().parent)
            with opened(name) as stream:
                for each in read_file(stream, replace(self._how, folder=folder)):
                    if isinstance(each, ParsedTrace):
                        warnings.update(each.trace.warnings)
                        yield each
                    else:
                        first, count = first or each, count + 1
            for warning, times in warnings.items():
                self._command.note(f"{name}: {warning} ({times:,} of the records)")
            if first:
                where = f"on line {first.line}" + (f" of {name}" if len(self._names) > 1 else "")
                self._command.note(
                    f"{pluralize(count, 'record')} rejected. The first, {where}: {first.reason}"
                )
            self.rejected += count

    def records(self, *kept_fields: str) -> list[TraceRecord]:
        """A trace that comes again, as in PRM800K, is one trace with more annotations.

        All are held at once, so of `meta` only the `kept_fields` stay.
        """
        merged: dict[object, TraceRecord] = {}
        for record in (each.trace for each in self.readings() if each.trace.steps):
            for seen in record.seen:
                seen.meta = {name: seen.meta[name] for name in kept_fields if name in seen.meta}
            if (first := merged.setdefault(trace_digest(record), record)) is not record:
                first.annotations += record.annotations
                first.suggestions += record.suggestions
                first.gold = first.gold or record.gold
        splits: dict[str, Split] = {}
        moved = 0
        for record in merged.values():
            named = record.split
            record.split = splits.setdefault(
                problem_digest(record.problem), named or hashed_split(record.problem)
            )
            moved += named not in (None, record.split)
        if moved:
            self._command.note(
                f"{pluralize(moved, 'trace')} moved to the split that the problem was first in."
            )
        return list(merged.values())

    def examples(
        self,
        outcome_field: str | None = None,
        machine_source: str = "",
        *,
        with_alternatives: bool = False,
    ) -> list[Example]:
        records = [record for record in self.records(outcome_field or "") if not record.gold]
        examples = [example_of(record, machine_source) for record in records]
        if machine_source and not any(each.is_machine for each in examples):
            raise InvalidError(
                f"No unlabelled training trace has suggestions by “{machine_source}”."
            )
        alternatives = [
            each for record in records if with_alternatives for each in alternative_examples(record)
        ]
        if not outcome_field:
            return examples + alternatives
        given = [record.seen[0].meta.get(outcome_field) for record in records]
        if not any(isinstance(value, bool) for value in given):
            raise InvalidError(f"No record has a field “{outcome_field}” that is true or false.")
        return [
            replace(example, outcome=value) if isinstance(value, bool) else example
            for example, value in zip(examples, given, strict=True)
        ] + alternatives

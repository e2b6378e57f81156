import difflib
from collections.abc import Sequence
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, columns, printable, with_interval
from annotate.management.foreground import combine_here, grade_here
from annotate.prelabels import source_changes, source_comparison, sources
from annotate.prelabels.source_comparison import PairedSources, SettingChange, SourceComparison
from annotate.prelabels.sources import Measure, SourceSummary
from annotate.projects import settings
from annotate.words import pluralize, verdict_name

_MOST_LISTED = 20
_HEADINGS = ["source", "traces", "F1", "first errors found", "false alarms"]


class Command(SteplabelCommand):
    help = "Measure a project's sources of suggestions, compare two, or change one."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--project", metavar="SLUG", type=text, required=True, help="the project"
        )
        add = parser.add_mutually_exclusive_group().add_argument
        add(
            "--compare",
            nargs=2,
            metavar=("A", "B"),
            type=text,
            help="compare two sources on the same labelled traces",
        )
        add("--rename", nargs=2, metavar=("OLD", "NEW"), type=text, help="rename a source")
        add(
            "--delete",
            metavar="NAME",
            type=text,
            help="delete a source, unless a label depends on it",
        )
        add(
            "--hide",
            metavar="NAME",
            type=text,
            help="hide a source from annotators and the combined estimate",
        )
        add("--show", metavar="NAME", type=text, help="show a hidden source again")

    def run(self, **options: Any) -> None:
        project = settings.find(options["project"])
        if names := options["rename"]:
            run = source_changes.rename(project, sources.named(project, names[0]).pk, names[1])
            self.note(f"Renamed {names[0]} to {run.name}.")
        elif (name := options["delete"]) is not None:
            source_changes.delete(project, sources.named(project, name).pk)
            self.note(f"Deleted {name}.")
        for flag in ("hide", "show"):
            if (name := options[flag]) is not None:
                sources.change(project, sources.named(project, name).pk, shown=flag == "show")
        grade_here(project)
        combine_here(project)
        paired = options["compare"] and source_comparison.of_named(project, *options["compare"])
        listed = sources.sources_of(project)
        report, lines = {"sources": listed}, _listing(listed)
        if paired:
            comparison = paired.comparison()
            report |= msgspec.to_builtins(comparison)
            lines = _comparing(paired, comparison)
        self.result(report, printable("\n".join(lines)))


def _listing(listed: Sequence[SourceSummary]) -> list[str]:
    if not listed:
        return ["This project has no sources yet. Run a labeller, or import suggestions."]
    rows = [[*_HEADINGS, "weight"]]
    for each in listed:
        weight = "-" if each.weight is None else f"{each.weight:.0%}"
        rows.append([*_figures(each), weight if each.shown else "hidden"])
    return [
        *columns(rows),
        "",
        "Against labels made without suggestions, with 95% intervals. Each source is measured on",
        "the traces that it has seen, so use --compare to tell which of two is better.",
    ]


def _comparing(paired: PairedSources, comparison: SourceComparison) -> list[str]:
    a, b = paired.a.name, paired.b.name
    lines = [comparison.summary(), "", *columns([_HEADINGS, *map(_figures, comparison.compared)])]
    for change in comparison.settings:
        lines += ["", *_difference(change, a, b)]
    if found := paired.disagreements:
        rows = [["trace", "people", a, b]] + [
            [each.trace_id, *map(verdict_name, (each.a.error, each.a.verdict, each.b.verdict))]
            for each in found[:_MOST_LISTED]
        ]
        more = " --json lists them all." if len(found) > _MOST_LISTED else ""
        lines += ["", f"They differ on the first error of {pluralize(len(found), 'trace')}.{more}"]
        lines += columns(rows)
    return lines


def _figures(source: Measure) -> list[str]:
    found = source.against_blind
    return [
        source.name,
        f"{source.traces:,}",
        with_interval(found.f1, found.f1_interval, ".1f"),
        with_interval(found.first_errors_found.rate, found.first_errors_found_interval, ".0%"),
        with_interval(found.false_alarms.rate, found.false_alarms_interval, ".1%"),
    ]


def _difference(change: SettingChange, a: str, b: str) -> list[str]:
    """Show how A differs from B, as a difference in F1 does."""
    of_a, of_b = change.texts
    if not change.is_long:
        return [f"{change.name}: {of_a} in {a}, and {of_b} in {b}"]
    titles = (f"{change.name} of {b}", f"{change.name} of {a}")
    return list(difflib.unified_diff(of_b.split("\n"), of_a.split("\n"), *titles, n=1, lineterm=""))

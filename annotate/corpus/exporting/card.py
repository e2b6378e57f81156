"""The data set card: what the folder holds, and where its labels came from."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from django.template.loader import render_to_string

from annotate import labels
from annotate.corpus.exporting.material import Material
from annotate.formats.records import Label, TraceRecord
from annotate.models import Acceptance
from annotate.projects.settings import guidelines_of

_NAMED = 20


@dataclass
class Census:
    by_split: dict[str, Counter[object]] = field(default_factory=lambda: defaultdict(Counter))
    annotators: Counter[str] = field(default_factory=Counter)
    guidelines_versions: set[int] = field(default_factory=set)
    blind: int = 0
    repeated: int = 0
    ruled: int = 0
    # By the source and the time that name an acceptance.
    accepted: Counter[tuple[str, datetime]] = field(default_factory=Counter)

    def add(self, trace: TraceRecord, label: Label) -> None:
        steps = zip(label.ratings, trace.steps or (), strict=True)
        rated = [rating for rating, step in steps if step.takes_rating]
        self.by_split[str(trace.split)].update(["traces", *rated])
        if label.source == "machine" and trace.accepted:
            self.accepted[trace.accepted.audit] += 1
        elif label.source != "machine":
            people = {each.annotator for each in trace.annotations}
            self.ruled += labels.ruling_in(trace.annotations) is not None
            self.annotators.update(people)
            self.repeated += len(labels.opinions(trace.annotations)) > 1
            self.blind += all(each.blind for each in trace.annotations)
            self.guidelines_versions.update(
                each.guidelines_version for each in trace.annotations if each.guidelines_version
            )


def file_of(split: str) -> str:
    return f"data/{split}-00000-of-00001.parquet"


def card_of(material: Material, census: Census) -> str:
    project, options = material.project, material.options
    accounts = set(project.annotators.exclude(user=None).values_list("name", flat=True))
    imported = [each for each in census.annotators.most_common() if each[0] not in accounts]
    run = project.suggestion_runs.filter(name=options.machine_labels).first()
    context = {
        "pretty_name": json.dumps(project.name, ensure_ascii=False),
        "title": re.sub(r"([\\`*_\[\]<>&#|])", r"\\\1", project.name),
        "splits": [
            (split, file_of(split), [counts[key] for key in ("traces", 1, 0, -1, None)])
            for split, counts in census.by_split.items()
        ],
        "labels": material.report.labels,
        "census": census,
        "accounts": len(accounts & census.annotators.keys()),
        "imported": [(_code(name), count) for name, count in imported[:_NAMED]],
        "more_imported": len(imported[_NAMED:]),
        "machine": run and _code(", ".join(filter(None, [run.name, run.method, run.model]))),
        "acceptances": [
            (each, _code(each.source), count)
            for each in project.acceptances.filter(state=Acceptance.State.DONE).order_by("pk")
            if (count := census.accepted[each.source, each.frozen_at])
        ],
        "options": options,
        "chosen": _code(msgspec.json.encode(options).decode()) if options else "",
        "project": project,
        "earlier_guidelines": sorted(census.guidelines_versions - {project.guidelines_version}),
        "guidelines": _fenced(guidelines_of(project)),
    }
    return render_to_string("exports/card.md", context)


def _code(text: str) -> str:
    ticks = _ticks(text, 1)
    edge = " " if "`" in text else ""
    return f"{ticks}{edge}{' '.join(text.split())}{edge}{ticks}"


def _fenced(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks in a row than the text has, so that it cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])

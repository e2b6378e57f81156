"""Export a project as a stream of bytes, in any format."""

import math
import time
from collections.abc import Callable, Collection, Generator, Iterator
from functools import partial
from typing import NamedTuple

from annotate.corpus.exporting import hugging_face, lines
from annotate.corpus.exporting.encoding import json_lines
from annotate.corpus.exporting.material import ExportOptions, Material, OutOfTimeError
from annotate.corpus.exporting.methods import (
    advantages,
    critiques,
    demonstrations,
    lessons,
    preferences,
    verdicts,
)
from annotate.corpus.exporting.report import ALL_REMARKS, ExportReport, Remark
from annotate.corpus.loading import project_snapshot
from annotate.errors import NotFoundError
from annotate.formats.data_sets import math_shepherd, processbench, rlhflow
from annotate.formats.records import Json
from annotate.models import Project
from annotate.streaming import read_ahead
from inference.distilling import Teacher

__all__ = ["EXPORTERS", "Export", "ExportOptions", "ExportReport"]


class Exporter(NamedTuple):
    title: str
    description: str
    chunks: Callable[[Material], Iterator[bytes]]
    suffix: str = ".jsonl"
    content_type: str = "application/x-ndjson"
    # It is shaped for one way of training, and does not import again as what it was.
    is_derived: bool = False
    # The remarks that it writes, or counts as lost by itself. The others are counted for it.
    handles: Collection[Remark] = ()


def _derived(
    title: str, description: str, rows: Callable[[Material], Iterator[Json]], *handles: Remark
) -> Exporter:
    return Exporter(
        title, description, lambda each: json_lines(rows(each)), is_derived=True, handles=handles
    )


EXPORTERS = {
    "prm800k": Exporter(
        "PRM800K",
        "A line for each annotation, with pseudonyms, corrections, alternatives and gold.",
        lines.prm800k_lines,
        handles=ALL_REMARKS,
    ),
    "stepwise": Exporter(
        "Stepwise",
        "Prompt, completions and labels, for each labelled trace and rated alternative.",
        lines.stepwise_lines,
        handles=["alternatives"],
    ),
    "huggingface": Exporter(
        "Hugging Face folder",
        "Parquet splits and a data set card, for load_dataset or the Hub. It downloads as a zip.",
        hugging_face.zipped_folder,
        ".zip",
        "application/zip",
    ),
    "processbench": Exporter(
        "ProcessBench",
        "A line for each trace whose first error is known, or that is known to have none.",
        partial(lines.labelled_lines, processbench.write),
    ),
    "math_shepherd": Exporter(
        "Math-Shepherd",
        "The solution twice: with a marker after each step, and with + or − in its place.",
        partial(lines.labelled_lines, math_shepherd.write),
    ),
    "rlhflow": Exporter(
        "RLHFlow",
        "A conversation in which each step is answered with + or −.",
        partial(lines.labelled_lines, rlhflow.write),
    ),
    "csv": Exporter(
        "CSV",
        "A row for each step, labelled or not, for a spreadsheet.",
        lines.csv_lines,
        ".csv",
        "text/csv; charset=utf-8",
        handles=ALL_REMARKS - {"checks"},
    ),
    "traces": Exporter(
        "Steplabel traces",
        "Every trace, labelled or not, with comments and history. It imports again without loss.",
        lines.native_lines,
        handles=ALL_REMARKS,
    ),
    "step-dpo": _derived(
        "Step DPO",
        "A prefix with a better and a worse next step, from corrections, ratings and the tree.",
        preferences.step_dpo,
        "alternatives",
        "flags",
    ),
    "kto": _derived(
        "KTO", "A prefix and a next step, good or bad.", preferences.kto, "alternatives", "flags"
    ),
    "advantages": _derived(
        "Advantages",
        "Each step's credit, by Tree-GRPO, MS-GRPO, ToolPO or PURE.",
        advantages.rows,
    ),
    "next-step": _derived(
        "Next step",
        "A prefix of a sound trace and the step that follows, for Supervised RL.",
        demonstrations.next_step,
    ),
    "reverse-curriculum": _derived(
        "Reverse curriculum",
        "Prefixes of sound traces in stages, from nearly finished back to empty.",
        demonstrations.reverse_curriculum,
    ),
    "critiques": _derived(
        "Critiques",
        "Chats to train a judge on: its reasoning where people bore it out, and their comments.",
        critiques.rows,
        "comments",
        "kinds",
        "alternatives",
    ),
    "outcomes": _derived(
        "Outcomes", "A problem, a response, and whether its answer is right.", verdicts.outcomes
    ),
    "checklist": _derived(
        "Checklist",
        "A response, the answers to the project's criteria, and their weighted score.",
        verdicts.checklists,
        "checks",
    ),
    "lessons": _derived(
        "Lessons",
        "Demonstrations, and mistakes by kind with their corrections. A model can distil them.",
        lessons.rows,
        "comments",
        "kinds",
        "alternatives",
    ),
}


class Export:
    """The project as it stands when `chunks` is first read. `report` is whole when that runs out.

    Wrong choices fail here, not mid-stream.
    """

    def __init__(
        self,
        project: Project,
        format_name: str,
        options: ExportOptions,
        teacher: Teacher | None = None,
    ) -> None:
        if format_name not in EXPORTERS:
            known = ", ".join(EXPORTERS)
            raise NotFoundError(f"“{format_name}” is not an export format. Choose from {known}.")
        self.exporter = EXPORTERS[format_name]
        self._project = project
        self._material_of = partial(
            Material,
            options=options,
            teacher=teacher,
            holds_everything=format_name == "traces",
            handles=self.exporter.handles,
        )
        self.exporter.chunks(self._material_of(project))  # checks the choices, and reads no more
        self.report = ExportReport()
        self.chunks: Iterator[bytes] = read_ahead(self._read())
        stem = "-".join(filter(None, [project.slug, format_name, options.split]))
        self.file_name = stem + self.exporter.suffix

    def count(self) -> ExportReport:
        for _ in self._read():
            pass
        return self.report

    def preview(self, seconds: float) -> bool:
        """Count for about so long. Return whether `report` covers the whole export."""
        try:
            for _ in self._read(seconds):
                pass
        except OutOfTimeError:
            return False
        return True

    def _read(self, seconds: float = math.inf) -> Generator[bytes]:
        with project_snapshot(self._project) as project:
            material = self._material_of(project, deadline=time.monotonic() + seconds)
            self.report = material.report
            material.start_report()
            try:
                yield from self.exporter.chunks(material)
            finally:
                material.finish_report()

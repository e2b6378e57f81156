"""Export a project as a stream of bytes, in any format."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from annotate.corpus.exporting import hugging_face, lines
from annotate.corpus.exporting.material import ExportOptions, ExportReport, Material
from annotate.errors import NotFoundError
from annotate.formats.data_sets import math_shepherd, processbench, rlhflow, stepwise
from annotate.models import Project

__all__ = ["EXPORTERS", "Export", "ExportOptions", "ExportReport"]


class Exporter(NamedTuple):
    title: str
    description: str
    chunks: Callable[[Material], Iterator[bytes]]
    suffix: str = ".jsonl"
    content_type: str = "application/x-ndjson"


EXPORTERS = {
    "prm800k": Exporter(
        "PRM800K",
        "A line for each annotation, with pseudonyms, corrections and rated alternatives.",
        lines.prm800k_lines,
    ),
    "stepwise": Exporter(
        "Stepwise",
        "A line for each labelled trace, with prompt, completions and labels: ready to train on.",
        partial(lines.labelled_lines, stepwise.write),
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
    ),
    "traces": Exporter(
        "Steplabel traces",
        "Every trace, labelled or not, with comments and history. It imports again without loss.",
        lines.native_lines,
    ),
}


class Export:
    """Wrong choices fail here, not mid-stream. The `report` is whole once `chunks` has run out."""

    def __init__(self, project: Project, format_name: str, options: ExportOptions) -> None:
        if format_name not in EXPORTERS:
            known = ", ".join(EXPORTERS)
            raise NotFoundError(f"“{format_name}” is not an export format. Choose from {known}.")
        self.exporter = EXPORTERS[format_name]
        material = Material(project, options, holds_everything=format_name == "traces")
        self.chunks, self.report = self.exporter.chunks(material), material.report
        stem = "-".join(filter(None, [project.slug, format_name, options.split]))
        self.file_name = stem + self.exporter.suffix

    def count(self) -> ExportReport:
        for _ in self.chunks:
            pass
        return self.report

"""The export formats by name, and `Export`, which runs one as a stream of bytes."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta
from msgspec.structs import FieldInfo, asdict, fields

from annotate import audit_log
from annotate.errors import NotFoundError
from annotate.exports import huggingface, labelled_data
from annotate.exports.context import (
    ExportContext,
    ExportOptions,
    ExportReport,
    OutOfTimeError,
)
from annotate.exports.exporter import Exporter
from annotate.exports.training_data import (
    advantages,
    critiques,
    demonstrations,
    lessons,
    preferences,
    verdicts,
)
from annotate.formats.records import Json
from annotate.models import Project
from annotate.options import options_of
from annotate.streaming import read_ahead
from annotate.traces.load import project_snapshot
from inference.distillation import Teacher

T = TypeVar("T")

EXPORTERS: dict[str, type[Exporter]] = {
    "prm800k": labelled_data.Prm800k,
    "stepwise": labelled_data.Stepwise,
    "huggingface": huggingface.HuggingFace,
    "processbench": labelled_data.ProcessBench,
    "math_shepherd": labelled_data.MathShepherd,
    "rlhflow": labelled_data.RlhFlow,
    "csv": labelled_data.Csv,
    "traces": labelled_data.Traces,
    "step-dpo": preferences.StepDpo,
    "kto": preferences.Kto,
    "advantages": advantages.Advantages,
    "next-step": demonstrations.NextStep,
    "reverse-curriculum": demonstrations.ReverseCurriculum,
    "critiques": critiques.Critiques,
    "outcomes": verdicts.Outcomes,
    "checklist": verdicts.Checklist,
    "lessons": lessons.Lessons,
}


def options_of_all(exporters: Mapping[str, type[Exporter]]) -> type[ExportOptions]:
    """Return `ExportOptions` with each format's own options added."""
    declared: dict[str, FieldInfo] = {}
    for exporter in exporters.values():
        for own in fields(exporter):
            is_clash = declared.setdefault(own.name, own) != own
            if is_clash or own.name in ExportOptions.__struct_fields__:
                raise TypeError(f"{exporter.__name__}.{own.name}: another option has that name.")
            if own.required:
                raise TypeError(f"{exporter.__name__}.{own.name}: an option needs a default.")
    added: list[tuple[str, Any, Any]] = []
    for name, own in declared.items():
        formats = [key for key, each in exporters.items() if name in each.__struct_fields__]
        [option] = (each for each in options_of(exporters[formats[0]]) if each.name == name)
        about = f"in {', '.join(formats)}: {option.description or option.title or name}"
        has_factory = own.default is msgspec.NODEFAULT
        default = msgspec.field(default_factory=own.default_factory) if has_factory else own.default
        added.append((name, Annotated[own.type, Meta(description=about)], default))
    made = msgspec.defstruct("ExportOptions", added, bases=(ExportOptions,), kw_only=True)
    return cast(type[ExportOptions], made)


# The commands and the API take all options with any format, which ignores those of the others.
AllExportOptions = options_of_all(EXPORTERS)


def exporter_for(format_name: str, options: ExportOptions) -> Exporter:
    if (exporter := EXPORTERS.get(format_name)) is None:
        known = ", ".join(EXPORTERS)
        raise NotFoundError(f"“{format_name}” is not an export format. Choose from {known}.")
    given = asdict(options)
    return exporter(**{name: given[name] for name in exporter.__struct_fields__ if name in given})


class Export:
    """The project as it stands when `chunks` is first read. `report` is whole when that runs out.

    Wrong options fail here, not mid-stream.
    """

    def __init__(
        self,
        project: Project,
        format_name: str,
        options: ExportOptions,
        teacher: Teacher | None = None,
    ) -> None:
        self.exporter = exporter_for(format_name, options)
        self._project = project
        self._context_of = partial(
            ExportContext,
            options=options,
            teacher=teacher,
            holds_everything=self.exporter.holds_everything,
            holds_images=self.exporter.holds_images,
            handles=self.exporter.handled_remarks,
        )
        self.exporter.check(self._context_of(project))
        self.report = ExportReport()
        self.first_rows: list[Json] = []
        self.chunks: Iterator[bytes] = read_ahead(self._read(self.exporter.chunks))
        stem = "-".join(filter(None, [project.slug, format_name, options.split]))
        self.file_name = stem + self.exporter.suffix

    def count(self) -> ExportReport:
        for _ in self._read(self.exporter.chunks):
            pass
        return self.report

    def preview(self, seconds: float, rows: int) -> bool:
        """Count for about so long, and keep so many `first_rows`.

        Return whether `report` covers the whole export.
        """
        try:
            for row in self._read(self.exporter.rows, seconds):
                if len(self.first_rows) < rows:
                    self.first_rows.append(row)
        except OutOfTimeError:
            return False
        return True

    def _read(
        self, write: Callable[[ExportContext], Iterator[T]], seconds: float = math.inf
    ) -> Generator[T]:
        with project_snapshot(self._project) as project:
            context = self._context_of(project, deadline=time.monotonic() + seconds)
            self.report = context.report
            context.start_report()
            try:
                yield from write(context)
            finally:
                context.finish_report()


def recorded_export(
    project: Project, format_name: str, options: ExportOptions, teacher: Teacher | None = None
) -> Export:
    """An export that leaves the site, unlike one that is only counted, goes into the audit log."""
    made = Export(project, format_name, options, teacher)
    summary = f"Exported the project as {format_name}{', with options' if options else ''}."
    note = partial(
        audit_log.record,
        project,
        "exports",
        "exported",
        summary,
        format=format_name,
        options=options,
    )
    made.chunks = audit_log.recorded_when_read(made.chunks, note)
    return made

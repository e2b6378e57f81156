"""An export that leaves the site, unlike one that is only counted, goes into the audit trail."""

from functools import partial

from annotate import trail
from annotate.corpus.exporting import Export, ExportOptions
from annotate.models import Project
from inference.distilling import Teacher


def export(
    project: Project, format_name: str, options: ExportOptions, teacher: Teacher | None = None
) -> Export:
    made = Export(project, format_name, options, teacher)
    summary = f"Exported the project as {format_name}{', with options' if options else ''}."
    note = partial(
        trail.record, project, "exports", "exported", summary, format=format_name, options=options
    )
    made.chunks = trail.recorded_when_read(made.chunks, note)
    return made

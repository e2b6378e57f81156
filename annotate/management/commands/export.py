import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, get_args

from django.core.management.base import CommandParser
from rich.progress import FileSizeColumn

from annotate.corpus.exporting import EXPORTERS, ExportOptions, export
from annotate.errors import InvalidError
from annotate.formats.records import Split
from annotate.management.base import SteplabelCommand, UsageError, progress_bar, text
from annotate.projects import settings
from annotate.words import counted


class Command(SteplabelCommand):
    help = "Write a project's labels as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--project", metavar="SLUG", type=text, required=True)
        add("--format", choices=EXPORTERS, required=True)
        add("--output", metavar="FILE", type=text, default="-", help="default: stdout")
        add("--split", choices=get_args(Split), help="only this split")
        add(
            "--neutral",
            choices=("true", "false"),
            default="true",
            help="in stepwise, the label of a neutral step (default: true)",
        )
        add("--for-training", action="store_true", help="in stepwise, add `split` and `outcome`")

    def run(self, **options: Any) -> None:
        output = options["output"]
        if self.wants_json and output == "-":
            raise UsageError("--json needs --output, or the two would mix on stdout.")
        how = ExportOptions(options["split"], options["neutral"] == "true", options["for_training"])
        chunks = export(settings.find(options["project"]), options["format"], how)
        lines = 0
        with destination(output) as file, progress_bar(FileSizeColumn()) as bar:
            task = bar.add_task("Exporting", total=None)
            for chunk in chunks:
                file.write(chunk)
                lines += chunk.count(b"\n")
                bar.advance(task, len(chunk))
        if not lines:
            self.note("There is nothing to export yet in this format.")
        if output != "-":
            written = f"Wrote {counted(lines, 'line')} to {output}."
            self.result({"lines": lines, "output": output}, written)


@contextmanager
def destination(name: str) -> Iterator[IO[bytes]]:
    """A file takes its name only when whole, so a failed export never replaces a good one."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(name)
    is_special = path.exists() and not path.is_file()
    path = path if is_special else path.resolve()
    draft = path if is_special else path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if not is_special:
            draft.replace(path)
    except OSError as error:
        raise InvalidError(f"Cannot write {name}: {error.strerror}.") from None
    finally:
        if not is_special and draft.exists():
            draft.unlink()

"""Import a file into a project, a batch to a transaction.

`ImportChoices` declares the options once, for the page, the command and the API.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from typing import IO, Annotated, get_args

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec import Meta, Struct

from annotate import audit_log
from annotate.db import bulk_pragmas, refresh_statistics, write_transaction
from annotate.errors import ConflictError, InvalidError
from annotate.formats.label_studio.proposal import parse_rates
from annotate.formats.limits import bounded_batches, encoded_size
from annotate.formats.protocol import LabelledBy
from annotate.formats.reader import Adviser, ParsedTrace, ReadOptions, read_records, rejection_of
from annotate.formats.records import LabelSource, Rejection, Split, TraceRecord
from annotate.formats.rejects import RejectedRows, collecting
from annotate.formats.splitting import Method, SplitRule, check_rule
from annotate.formats.tables.mapping import parse_mapping
from annotate.imports import journal, own_exports
from annotate.imports.attach import Attacher
from annotate.imports.background_commits import BackgroundCommits
from annotate.imports.corrections import Corrector
from annotate.imports.journal import Entry, Kind, OtherReferences, Rules, UnnamedLabels
from annotate.imports.own_exports import OwnExports
from annotate.imports.report import ImportReport
from annotate.imports.store import by_digest
from annotate.imports.store_labels import NO_KEY, count_new_labels, key_from_labels
from annotate.imports.writer import Writer, rules_of
from annotate.models import Import, JournalEntry, Problem, Project, Trace, User
from annotate.queue import ranking
from annotate.traces import images

# On SQLite people who are labelling wait for a batch, which takes about a tenth of a second.
BATCH_RECORDS = 1000
BATCH_CHARACTERS = 2_000_000

# The combined estimate has the first name, and filters give the others a meaning of their own.
_RESERVED_SOURCES = ("combined", *get_args(LabelSource))


@dataclass(frozen=True)
class ImportOptions(ReadOptions):
    split: Split | None = None
    match: tuple[str, ...] = ()
    without_labels: bool = False
    without_annotations: bool = False
    gold: bool = False
    unnamed_labels: UnnamedLabels = "history"
    other_references: OtherReferences = "auto"

    @property
    def rules(self) -> Rules:
        return Rules(self.unnamed_labels, self.other_references, self.source)


class ImportChoices(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    format: Annotated[
        str | None,
        Meta(title="Format", description="the file's format; default: detected from its content"),
    ] = None
    map: Annotated[
        list[str],
        Meta(
            title="Map more fields",
            description="read one of our fields from the file's own, as in problem=question",
        ),
    ] = []
    ignore: Annotated[
        list[str],
        Meta(
            title="Keep only as metadata",
            description="a field to keep in meta, and never to take for a part of the trace",
        ),
    ] = []
    encoding: Annotated[
        str | None,
        Meta(title="Encoding", description="the text encoding; default: UTF-8, -16 or -32"),
    ] = None
    delimiter: Annotated[
        str | None, Meta(title="Delimiter", description="the character between a table's cells")
    ] = None
    sheet: Annotated[
        str | None, Meta(title="Sheet", description="the sheet to read from a workbook")
    ] = None
    labelled_by: Annotated[
        LabelledBy | None,
        Meta(title="Labelled by", description="who made the labels, where the file does not say"),
    ] = None
    source: Annotated[
        str, Meta(title="Source", max_length=200, description="a name for the machine labels")
    ] = ""
    match: Annotated[
        list[str],
        Meta(title="Match by", description="a field that names a stored trace; default: its id"),
    ] = []
    join_by: Annotated[
        str,
        Meta(
            title="Join by",
            max_length=200,
            description="how replies are matched to their problems: FIELD, FIELD=FIELD or order",
        ),
    ] = ""
    ratings_from: Annotated[
        str,
        Meta(
            title="The control that rates the steps",
            max_length=200,
            description="the Label Studio control that rates the first step",
        ),
    ] = ""
    rate: Annotated[
        list[str],
        Meta(
            title="Rate more choices",
            description="what a Label Studio choice means: CHOICE=correct, neutral, incorrect or "
            "unrated",
        ),
    ] = []
    empty_means_no_error: Annotated[
        bool, Meta(description="read an empty first error as no error")
    ] = False
    splitting: Annotated[
        Method | None,
        Meta(
            title="Split responses",
            description="how to cut raw responses; default: as the project does",
        ),
    ] = None
    split_pattern: Annotated[
        str, Meta(max_length=500, description="a regular expression at which steps start")
    ] = ""
    split: Annotated[
        Split | None,
        Meta(
            title="Split",
            description="put the file's problems in this split; default: 80/10/10 by problem",
        ),
    ] = None
    without_labels: Annotated[bool, Meta(description="leave out the file's labels")] = False
    without_annotations: Annotated[
        bool, Meta(description="leave out people's labels, but keep suggestions")
    ] = False
    without_images: Annotated[bool, Meta(description="leave out the file's images")] = False
    gold: Annotated[bool, Meta(description="make the labelled traces gold")] = False
    unnamed_labels: Annotated[
        UnnamedLabels,
        Meta(
            title="New labels with no annotator",
            description="how labels that name no annotator count on a trace that has a label",
        ),
    ] = "history"
    other_references: Annotated[
        OtherReferences,
        Meta(
            title="If the stored reference differs",
            description="what to do when a record's reference differs from the stored one; auto "
            "replaces it only if the same record is imported again",
        ),
    ] = "auto"

    def options(self, project: Project | None) -> ImportOptions:
        rule = project.split_rule if project else SplitRule()
        if self.splitting or self.split_pattern:
            rule = SplitRule(self.splitting or "pattern", self.split_pattern or rule.pattern)
            check_rule(rule)
        source = self.source.strip()
        if source.lower() in _RESERVED_SOURCES:
            raise InvalidError(f"“{source}” is a name that Steplabel uses. Choose another source.")
        if self.source and not (source and source.isprintable()):
            raise InvalidError("A source's name is one line of text.")
        drops_people = self.without_labels or self.without_annotations
        if self.gold and (drops_people or self.labelled_by == "machine"):
            raise InvalidError("Gold takes its keys from the labels that people gave in the file.")
        # Only people vote and rule.
        labelled_by = self.labelled_by or (None if self.unnamed_labels == "history" else "people")
        return ImportOptions(
            splitting=rule,
            labelled_by="people" if self.gold else labelled_by,
            unnamed_labels=self.unnamed_labels,
            other_references=self.other_references,
            empty_means_no_error=self.empty_means_no_error,
            gold=self.gold,
            format=self.format,
            encoding=self.encoding,
            delimiter=self.delimiter,
            sheet=self.sheet,
            mapping=parse_mapping(self.map),
            ignore=tuple(filter(str.strip, self.ignore)),
            join_by=self.join_by.strip(),
            ratings_from=self.ratings_from.strip(),
            rates=parse_rates(self.rate),
            split=self.split,
            source=source or None,
            match=tuple(n.strip() for each in self.match for n in each.split(",") if n.strip()),
            without_labels=self.without_labels,
            without_annotations=self.without_annotations,
            without_images=self.without_images,
        )


class Importer:
    """One import. Its caller holds the transactions."""

    def __init__(self, run: Import) -> None:
        self.run, self.report = run, ImportReport(import_id=run.public_id)
        self._writer = Writer(run, self.report)
        self._rewrites, self._known_report = run.project.rewrites, ImportReport()
        self._own = OwnExports(run.project, rules_of(run))
        self._may_meet_earlier = run.project.imports.filter(rules__isnull=True).exists()

    def entries_of(self, batch: Iterable[TraceRecord]) -> list[Entry]:
        """Do the slow work that needs no database."""
        now = timezone.now()
        entries = [journal.entry_of(each, import_id=self.run.pk, stored_at=now) for each in batch]
        for each in entries:
            if not each.record.attaches_to:
                each.text_hash()
        return entries

    def prepare(self, batch: list[Entry]) -> list[Entry]:
        """Do the rest of the slow work on a file's batch. Call it before the transaction."""
        images.save_files(self.run.project, (each.record for each in batch))
        return self._drop_known_rows(batch)

    def store(self, batch: list[TraceRecord]) -> None:
        """For traces that are made here, and come from no file."""
        self.store_prepared(self.entries_of(batch))

    def store_prepared(self, batch: list[Entry]) -> None:
        project = self.run.project
        # The lock makes two imports into one project take turns, batch by batch.
        project.lock()
        if Import.objects.filter(pk=self.run.pk, undone_at__isnull=False).exists():
            raise ConflictError(f"Import {self.run.public_id} has been undone, so it stops here.")
        if project.rewrites != self._rewrites:
            # What was left out as known may have been undone since.
            self._own = OwnExports(project, rules_of(self.run), self._own.last_trace)
            batch = self._drop_known_rows(self.entries_of(map(journal.as_it_came, batch)))
        self.report.include(self._known_report, "")
        if self._may_meet_earlier:
            from annotate.imports import before_journal

            before_journal.enter(_problems_of(project, batch))
        journal.reserve(batch)
        last_ids, now = journal.last_ids(), batch[0].stored_at if batch else timezone.now()
        for each in batch:
            each.last_ids = last_ids
        self._writer.store(batch, now)
        if project.rewrites:
            self._replace_kept_entries(batch)
        self._rewrites = Project.including_deleted.values_list("rewrites").get(pk=project.pk)[0]

    def _drop_known_rows(self, batch: list[Entry]) -> list[Entry]:
        self._known_report = ImportReport()
        batch = self._own.drop_known_rows(batch, self._known_report)
        # The rest of that report is made again if the batch has to be; these rows are gone.
        for rejection in self._known_report.rejected:
            self.report.reject(rejection)
        self._known_report.rejected, self._known_report.rejected_count = [], 0
        return batch

    def _replace_kept_entries(self, batch: list[Entry]) -> None:
        """What an undone import left for the sake of people's work yields to this one."""
        from annotate.imports import replay

        of_problems = JournalEntry.objects.filter(problem__in={each.problem_id for each in batch})
        if kept := set(of_problems.filter(kind=Kind.KEPT).values_list("problem", flat=True)):
            replay.Replay(self.run.project, kept).run()

    def finish(self) -> None:
        self.run.report = msgspec.to_builtins(self.report)
        self.run.save(update_fields=["report", "rejects_path"])
        self.announce()

    def announce(self) -> None:
        """Tell the queue and the audit log of the new traces, also after a cancelled import."""
        ranking.announce_traces(self.run.project)
        summary = f"Imported {self.run.file_name}. {self.report.summary()}"
        audit_log.record(self.run.project, "labels", "imported", summary)
        if self.report.added >= BATCH_RECORDS:
            transaction.on_commit(partial(refresh_statistics, Trace))


def _problems_of(project: Project, batch: list[Entry]) -> QuerySet[Problem]:
    named = {each.trace_digest for each in batch if each.kind == Kind.LABELS}
    of_named = project.traces.filter(digest__in=named).values_list("problem__digest", flat=True)
    return project.problems.filter(digest__in={*of_named, *(e.problem_digest for e in batch)})


def new_import(
    project: Project,
    name: str,
    user: User | None,
    rules: Rules | None = None,
    first_file: int | None = None,
) -> Import:
    """With `first_file` it is one more file of that import."""
    with write_transaction():
        project.lock()
        first = project.imports.filter(pk=first_file).first() if first_file else None
        return Import.objects.create(
            project=project,
            user=user,
            file_name=_printable(name)[-255:],
            rules=msgspec.to_builtins(rules or Rules()),
            first_file_id=first_file,
            undone_at=first.undone_at if first else None,
        )


@bulk_pragmas()
def import_file(
    project: Project,
    stream: IO[bytes],
    name: str,
    options: ImportOptions,
    user: User | None = None,
    rejects: RejectedRows | None = None,
    first_file: int | None = None,
) -> ImportReport:
    """Store every good record. After a crash, importing the file again adds the rest."""
    importer = Importer(new_import(project, name, user, options.rules, first_file))
    traces = traces_in(project, stream, options, importer.report, rejects)
    with collecting(rejects, options.encoding):
        with BackgroundCommits() as commits:
            for entries in map(importer.entries_of, batches(takewhile(bool, traces))):
                commits.wait()
                commits.write(partial(importer.store_prepared, importer.prepare(entries)))
        # From the first None on, reading a record may need those before it to be committed.
        for batch in batches(traces):
            entries = importer.prepare(importer.entries_of(batch))
            with write_transaction():
                importer.store_prepared(entries)
    with write_transaction():
        importer.finish()
    return importer.report


def dry_run(
    project: Project | None,
    stream: IO[bytes],
    options: ImportOptions,
    seen: set[str] | None = None,
    rejects: RejectedRows | None = None,
) -> ImportReport:
    """Count the traces and faults that an import would find. `seen` carries over files."""
    report = ImportReport(dry_run=True)
    traces = filter(None, traces_in(project, stream, options, report, rejects))
    with collecting(rejects, options.encoding):
        count_new(project, traces, options, report, set() if seen is None else seen)
    return report


def count_new(
    project: Project | None,
    traces: Iterable[TraceRecord],
    options: ImportOptions,
    report: ImportReport,
    seen: set[str],
) -> None:
    own = OwnExports(project, options.rules)
    corrector = project and Corrector(project, (), options.other_references)
    for records in batches(traces):
        entries = own.drop_known_rows(list(map(journal.entry_of, records)), report)
        batch = [each for each in entries if not each.is_left_out]
        whole = [each for each in entries if each.kind == Kind.RECORD and not each.is_left_out]
        digests = [each.trace_digest for each in whole if each.trace_digest]
        report.corrected += len(corrector.changes_in(whole)) if corrector else 0
        if project:
            seen.update(by_digest(project, digests, Trace, "id"))
        new = set(digests) - seen
        seen.update(new)
        report.added += len(new)
        report.duplicates += len(digests) - len(new)
        report.problems_without_trace += len(whole) - len(digests)
        report.attached += len(batch) - len(whole)
        count_new_labels(project, batch, report, seen)


def batches(
    traces: Iterable[TraceRecord | None], most: int | None = None
) -> Iterator[list[TraceRecord]]:
    """A None ends a batch."""
    records = min(most or BATCH_RECORDS, BATCH_RECORDS)
    for is_end, run in groupby(traces, key=lambda each: each is None):
        if not is_end:
            yield from bounded_batches(filter(None, run), encoded_size, records, BATCH_CHARACTERS)


def traces_in(
    project: Project | None,
    stream: IO[bytes],
    options: ImportOptions,
    report: ImportReport,
    rejects: RejectedRows | None = None,
) -> Iterator[TraceRecord | None]:
    """A None asks that the traces so far be stored, because the next record may name one."""
    try:
        for each in _readings(Attacher(project, options.match), stream, options, rejects):
            if isinstance(each, Rejection):
                report.reject(each)
                continue
            if each is not None:
                _apply_options(each, options)
                if each.format not in report.formats:
                    report.formats.append(each.format)
                report.count_choices(each.step_choices)
                for warning in each.warnings:
                    report.warn(warning)
            yield each
    except InvalidError as error:
        report.reject(Rejection(1, str(error)))
    if not report.formats and not report.rejected:
        report.reject(Rejection(1, "The file holds no records."))


def _readings(
    attacher: Attacher, stream: IO[bytes], options: ImportOptions, rejects: RejectedRows | None
) -> Iterator[TraceRecord | Rejection | None]:
    has_unstored, adviser = True, Adviser(options)
    for each in read_records(stream, options, rejects):
        if isinstance(each, Rejection):
            yield each
        elif isinstance(each, ParsedTrace):
            has_unstored = True
            if each.format in own_exports.FORMATS:
                each.trace.reject = partial(rejection_of, each.records, rejects=rejects)
            yield each.trace
        else:
            if has_unstored:
                yield None
                attacher.note_new_traces()
                has_unstored = False
            try:
                trace = attacher.attached(each.fields, options)
            except InvalidError as error:
                reason = adviser.tried(str(error), each.records[0])
                yield rejection_of(each.records, reason, rejects)
            else:
                trace.warnings += each.warnings
                yield trace


def _apply_options(trace: TraceRecord, options: ImportOptions) -> None:
    trace.split = options.split or trace.split
    if options.without_labels:
        trace.suggestions = []
    if options.without_labels or options.without_annotations:
        trace.annotations, trace.history = [], []
        trace.gold, trace.accepted = None, None
    if options.gold and not trace.gold:
        trace.gold = key_from_labels(trace)
        if trace.gold is None:
            trace.warnings.append(NO_KEY)


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "\ufffd" for character in name)

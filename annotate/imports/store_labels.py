"""Store the annotations, suggestions, gold keys and accepted labels of a batch, each once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from django.db.models import F
from django.utils import timezone

from annotate.formats.ratings import lasting_error, marks_in
from annotate.formats.records import (
    AcceptedLabel,
    AnnotationRecord,
    GoldKey,
    Json,
    SuggestionRecord,
    TraceRecord,
)
from annotate.imports.report import ImportReport
from annotate.imports.store import StoredRecord, by_digest
from annotate.labels import resolution
from annotate.labels.stored import accepted_by_trace, gold_by_trace
from annotate.models import (
    Acceptance,
    Annotation,
    Annotator,
    Gold,
    Import,
    PoolEntry,
    Project,
    Suggestion,
    SuggestionRun,
    Trace,
)
from annotate.models.suggestions import COMBINED
from annotate.prelabels import withdrawn
from annotate.queue import slots
from annotate.sql import insert
from annotate.traces import identity

_OTHER_RUN = (
    "A suggestion was left out: its source is already stored with another method, kind, model "
    "or settings."
)
_DELETED_RUN = "A suggestion was left out: its source was deleted while the import ran."
_OTHER_SUGGESTION = (
    "A suggestion was left out: its source already has a different one for that trace. "
    "Give the new run a name of its own, with --source."
)
_OTHER_EVIDENCE = "A suggestion is already stored with other evidence, which stays."

NO_KEY = "Its labels settle no first error, so it came in as an ordinary trace and not as gold."
_RENAMED = f"{COMBINED} (imported)"
_RESERVED_NAME = (
    f"The name “{COMBINED}” belongs to the project's own estimate. The file's source of that name "
    f"is stored as “{_RENAMED}”, and starts out hidden."
)
_OTHER_KEY = "The trace is gold already, with another key, which stays."


class NamedSource(msgspec.Struct):
    """A source as a file first described it, and the run that had its name then."""

    run_id: int
    method: str
    kind: str
    model: str
    settings: Json | None

    @property
    def columns(self) -> Json:
        return {name: getattr(self, name) for name in self.__struct_fields__[1:]}


def sources_of(run: Import) -> dict[str, NamedSource]:
    return msgspec.convert(run.sources or {}, dict[str, NamedSource])


def count_new_labels(
    project: Project | None, batch: Sequence[StoredRecord], report: ImportReport, seen: set[str]
) -> None:
    """Count what storing the batch would add, and write nothing. `seen` carries over batches."""
    labelled = [e for e in batch if e.record.annotations or e.record.suggestions or e.record.gold]
    ids: dict[str | None, int] = {}
    annotators: dict[str, tuple[int, str]] = {}
    sources: dict[str, SuggestionRun] = {}
    if project and labelled:
        stored = by_digest(project, {each.trace_digest for each in labelled}, Trace, "id")
        ids = {digest: pk for digest, [pk] in stored.items()}
        people = project.annotators.values_list("name", "pk", "stage")
        annotators = {name: (pk, stage) for name, pk, stage in people}
        sources = {each.name: each for each in project.suggestion_runs.all()}
    trace_ids = list(ids.values())
    known, gold = _annotation_keys(trace_ids), gold_by_trace(trace_ids) if trace_ids else {}
    suggested = set(Suggestion.objects.filter(trace__in=trace_ids).values_list("trace", "run"))

    def is_first(*key: object) -> bool:
        before = len(seen)
        seen.add(str(hash(key)))
        return len(seen) > before

    for each in labelled:
        trace, pk = each.trace_digest, ids.get(each.trace_digest)
        for annotation in each.record.annotations:
            digest = identity.annotation_digest(annotation)
            annotator, stage = annotators.get(annotation.annotator, (None, None))
            is_known = (pk, digest) in known or (pk, annotator, annotation.timestamp) in known
            if not is_known and stage not in Annotator.STOPPED:
                report.annotations += is_first(trace, "annotation", digest)
        for suggestion in each.record.suggestions:
            run = sources.get(_RENAMED if suggestion.source == COMBINED else suggestion.source)
            fits = run is None or (_is_of(suggestion, run) and (pk, run.pk) not in suggested)
            if fits and suggestion.method != COMBINED:
                report.suggestions += is_first(trace, "suggestion", suggestion.source)
        if each.record.gold and pk not in gold:
            report.gold += is_first(trace, "gold")


def store_annotations(
    run: Import, batch: Sequence[StoredRecord], now: datetime, report: ImportReport
) -> None:
    project = run.project
    labelled = [each for each in batch if each.record.annotations or each.record.history]
    if not labelled:
        return
    names = {a.annotator for e in labelled for a in (*e.record.history, *e.record.annotations)}
    annotators = _annotator_ids(project, names)
    known = _known_annotations([each.trace_id for each in labelled if not each.trace_is_new])
    stopped = dict(
        project.annotators.filter(stage__in=Annotator.STOPPED).values_list("name", "stage")
    )
    rows: list[dict[str, Any]] = []
    for each in labelled:
        for annotation in each.record.history:
            annotation.superseded_at = annotation.superseded_at or now
        for annotation in each.record.annotations:
            annotation.set_aside = annotation.annotator in stopped
            annotation.superseded_at = now if annotation.set_aside else None
        annotations = (*each.record.history, *each.record.annotations)
        for pk, annotation in zip(each.ids.annotations, annotations, strict=False):
            digest = identity.annotation_digest(annotation)
            annotator = annotators[annotation.annotator]
            by_content = (each.trace_id, digest)
            if by_content in known or (each.trace_id, annotator, annotation.timestamp) in known:
                continue
            known.add(by_content)
            keys = {"project_id": project.pk, "trace_id": each.trace_id, "annotator_id": annotator}
            is_held = annotation.set_aside and stopped.get(annotation.annotator) in Annotator.HELD
            state = {"id": pk, "digest": digest, "stored_at": now, "is_held": is_held}
            rows.append(keys | state | {"import_id": run.pk} | _columns(annotation))
            report.annotations += annotation.superseded_at is None
    insert(Annotation, rows)
    if ruled := {
        r["trace_id"] for r in rows if r["purpose"] == "ruling" and not r["superseded_at"]
    }:
        from annotate.review import cases

        cases.keep_latest_rulings(ruled)
    slots.recount(_to_recount(labelled, rows))


def _to_recount(batch: list[StoredRecord], rows: list[dict[str, Any]]) -> list[int]:
    """Leave out the new traces that got the one opinion which they were stored with."""
    counted = {each.trace_id for each in batch if each.trace_is_new and each.has_one_opinion}
    times = Counter([row["trace_id"] for row in rows])
    alone = {r["trace_id"] for r in rows if times[r["trace_id"]] == 1 and not r["superseded_at"]}
    return sorted((counted | times.keys()) - (counted & alone))


def _annotator_ids(project: Project, names: set[str]) -> dict[str, int]:
    """A name in a file is never an account's username, though it may be its pseudonym."""
    ids = dict(project.annotators.values_list("name", "pk"))
    for name in sorted(names - ids.keys()):
        ids[name] = Annotator.objects.get_or_create(project=project, name=name)[0].pk
    return ids


def _known_annotations(trace_ids: list[int]) -> set[tuple[Any, ...]]:
    """Lock these traces, and return the keys of their annotations."""
    list(Trace.objects.select_for_update(no_key=True).filter(pk__in=trace_ids).values_list("pk"))
    return _annotation_keys(trace_ids)


def _annotation_keys(trace_ids: list[int]) -> set[tuple[Any, ...]]:
    """An imported annotation is known by its content.

    Where the time in our exports is our own, it is known by who and when too, so that an export
    that comes back adds nothing.
    """
    known: set[tuple[Any, ...]] = set()
    columns = ("trace_id", "digest", "annotator_id", "made_at", "stored_at")
    stored = Annotation.objects.filter(trace_id__in=trace_ids).values_list(*columns)
    for trace_id, digest, annotator_id, made_at, stored_at in stored:
        known.add((trace_id, digest))
        if digest is None or made_at is None:
            known.add((trace_id, annotator_id, made_at or stored_at))
    return known


def _columns(annotation: AnnotationRecord) -> dict[str, Any]:
    ratings = annotation.ratings
    return {
        "revision": 1,
        "ratings": ratings,
        "first_error": lasting_error(ratings, marks_in(annotation.notes, len(ratings))),
        "rated_steps": len(ratings) - ratings.count(None),
        "finish": annotation.finish,
        "notes": annotation.notes,
        "checks": annotation.checks or None,
        "comment": annotation.comment,
        "active_ms": annotation.active_ms,
        "mode": annotation.mode or "",
        "guidelines_version": annotation.guidelines_version,
        "made_at": annotation.timestamp,
        "superseded_at": annotation.superseded_at,
        "references": annotation.references,
        "origin": annotation.origin or None,
        "suggested_by": annotation.suggested_by or None,
        "blind": annotation.blind,
        "purpose": annotation.purpose,
        "is_set_aside": annotation.set_aside,
        "reports_split": any(note.bad_split for note in annotation.notes),
    }


def store_suggestions(run: Import, batch: Sequence[StoredRecord], report: ImportReport) -> None:
    # An export's combined estimates are left out. This project works out its own.
    given = [
        (pk, each.trace_id, one, each.record.references)
        for each in batch
        for pk, one in zip(each.ids.suggestions, each.record.suggestions, strict=False)
        if one.method != COMBINED
    ]
    if not given:
        return
    sources = _sources_for(run, [row[2] for row in given], report)
    new = {each.trace_id for each in batch if each.trace_is_new}
    stored = Suggestion.objects.filter(trace_id__in={row[1] for row in given} - new)
    held = {(each.trace_id, each.run_id): each for each in stored.defer("transcripts")}
    known = {key: (each.ratings, each.scores) for key, each in held.items()}
    rows: list[dict[str, Any]] = []
    for pk, trace_id, suggestion, references in given:
        source, content = sources.get(suggestion.source), (suggestion.ratings, suggestion.scores)
        if source is None:
            report.warn(_DELETED_RUN)
        elif not _is_of(suggestion, source):
            report.warn(_OTHER_RUN)
        elif (trace_id, source.pk) not in known:
            known[trace_id, source.pk] = content
            rows.append(
                {
                    "id": pk,
                    "import_id": run.pk,
                    "trace_id": trace_id,
                    "run_id": source.pk,
                    "ratings": content[0],
                    "scores": content[1],
                    "abstention": "",
                    "rests_on": withdrawn.basis(source, references) or None,
                    "raw_evidence": suggestion.evidence,
                    "transcripts": suggestion.transcripts or None,
                }
            )
        elif known[trace_id, source.pk] != content:
            report.warn(_OTHER_SUGGESTION)
        elif suggestion.evidence and (row := held.get((trace_id, source.pk))):
            _add_evidence(row, suggestion, report)
    insert(Suggestion, rows)
    report.suggestions += len(rows)
    # An old export's rollouts were graded by the reference that it holds.
    if resting := {row["trace_id"] for row in rows if row["rests_on"]}:
        report.withdrawn += withdrawn.update(run.project, Trace.objects.filter(pk__in=resting))


def _add_evidence(row: Suggestion, again: SuggestionRecord, report: ImportReport) -> None:
    if not row.raw_evidence:
        row.raw_evidence = msgspec.to_builtins(again.evidence)
        row.save(update_fields=["raw_evidence"])
    elif row.evidence != again.evidence:
        report.warn(_OTHER_EVIDENCE)


def _sources_for(
    run: Import, suggestions: list[SuggestionRecord], report: ImportReport
) -> dict[str, SuggestionRun]:
    """Return them by the names in the file, even if renamed since. Deleted ones are left out."""
    named, runs = sources_of(run), run.project.suggestion_runs
    count = len(named)
    for each in suggestions:
        name = _name_of(each, report)
        if each.source not in named:
            source = NamedSource(0, each.method, each.kind, each.model, each.settings)
            defaults = source.columns | {"is_shown": name != _RENAMED, "import_id": run.pk}
            source.run_id = runs.get_or_create(name=name, defaults=defaults)[0].pk
            named[each.source] = source
    if len(named) > count:
        run.sources = msgspec.to_builtins(named)
        run.save(update_fields=["sources"])
    stored = runs.in_bulk({each.run_id for each in named.values()})
    return {name: stored[each.run_id] for name, each in named.items() if each.run_id in stored}


def _name_of(suggestion: SuggestionRecord, report: ImportReport) -> str:
    if suggestion.source != COMBINED:
        return suggestion.source
    report.warn(_RESERVED_NAME)
    return _RENAMED


def _is_of(suggestion: SuggestionRecord, run: SuggestionRun) -> bool:
    """Say whether it can belong to the run. A field that it leaves empty fits any."""
    return (
        suggestion.kind == run.kind
        and suggestion.method in ("", run.method)
        and suggestion.model in ("", run.model)
        and suggestion.settings in (None, run.settings)
    )


def key_from_labels(trace: TraceRecord) -> GoldKey | None:
    """The explanation is what those who found that error said of it."""
    error = resolution.settled_error(resolution.resolve(trace.annotations), trace.annotations)
    if error is None:
        return None
    agreed = [
        a
        for a in resolution.deciding(trace.annotations)
        if resolution.error_of(a) == (error or None)
    ]
    remarks = [note.comment for each in agreed for note in each.notes if note.step == error]
    remarks += [each.comment for each in agreed]
    return GoldKey([error or None], next(filter(None, remarks), ""))


def store_gold(run: Import, batch: Sequence[StoredRecord], report: ImportReport) -> None:
    keys = [(each.trace_id, each.record.gold) for each in batch if each.record.gold]
    if not keys:
        return
    known, now, rows = gold_by_trace([pk for pk, _ in keys]), timezone.now(), []
    for pk, key in keys:
        if pk not in known:
            known[pk] = key
            row = {"trace_id": pk, "project_id": run.project_id, "created_at": now}
            row["import_id"] = run.pk
            rows.append(row | {"first_errors": key.first_errors, "explanation": key.explanation})
        elif known[pk].first_errors != key.first_errors:
            report.warn(_OTHER_KEY)
    insert(Gold, rows)
    report.gold += len(rows)
    slots.recount(sorted(known))
    run.project.note_label_change()


def store_accepted(run: Import, batch: Sequence[StoredRecord]) -> None:
    """Each keeps the error bound of the audit that accepted it, even in another project."""
    given = {each.trace_id: each.record.accepted for each in batch if each.record.accepted}
    if not given:
        return
    project, known = run.project, accepted_by_trace(given)
    by_audit: dict[object, list[tuple[int, AcceptedLabel]]] = defaultdict(list)
    for pk, label in given.items():
        if pk not in known:
            by_audit[label.audit].append((pk, label))
    for new in by_audit.values():
        first = new[0][1]
        # An old export must not bring back what this project has undone since.
        undone = project.acceptances.filter(state=Acceptance.State.UNDONE)
        if undone.filter(frozen_at=first.frozen_at).exists():  # its source may have been renamed
            continue
        audit = _imported_audit(project, first)
        entry = {"acceptance_id": audit.pk, "is_accepted": True, "import_id": run.pk}
        insert(
            PoolEntry,
            [
                entry | {"trace_id": pk, "ratings": label.ratings, "confidence": label.confidence}
                for pk, label in new
            ],
        )
        Acceptance.objects.filter(pk=audit.pk).update(accepted=F("accepted") + len(new))
    slots.recount(sorted(given))
    project.note_label_change()


def _imported_audit(project: Project, label: AcceptedLabel) -> Acceptance:
    audit, _ = project.acceptances.get_or_create(
        is_imported=True,
        state=Acceptance.State.DONE,
        source=label.source,
        frozen_at=label.frozen_at,
        defaults={
            "max_error": label.max_error,
            "target_mode": label.target_mode,
            "pool_size": label.pool_size,
            "audit_size": label.audit_size,
            "ended_at": timezone.now(),
        },
    )
    if label.in_doubt and not audit.is_in_doubt:
        audit.withdrawn_at = timezone.now()
        audit.save(update_fields=["withdrawn_at"])
        slots.recount_among(audit.pool.values("trace"))
    return audit

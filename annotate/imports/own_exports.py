"""Recognise the rows of a project's own exports when they are imported into it.

The plain formats name no annotator, cut a trace at its first unrated step and join context to
steps. Read as they stand, their rows would be new traces, new samples and one more vote. So each
row is compared with those that the project could have written, by any label that it has ever had.

A row that matches none may be an edited export or someone's independent work, and nothing in it
says which. It changes no label unless the person who imports it says how it should count.

These formats hold no images either, so a row is given those of the stored trace that has its text.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple

from django.db.models import Max
from msgspec.structs import replace

from annotate.formats.datasets import processbench
from annotate.formats.flat_steps import judged_steps
from annotate.formats.prm800k.origin import origin_of
from annotate.formats.protocol import WriteOptions
from annotate.formats.ratings import marks_in, ratings_to_learn
from annotate.formats.records import (
    AnnotationRecord,
    Label,
    Ratings,
    References,
    TraceRecord,
)
from annotate.formats.translation import up_to_error
from annotate.imports.journal import Entry, Kind, Rules
from annotate.imports.report import ImportReport
from annotate.imports.store import by_digest
from annotate.labels import resolution
from annotate.models import Problem, Project, Trace
from annotate.traces import identity

# What is known of a stored label: that anyone gave it, that people did, or that it is in use.
_LabelState = Literal["anyone", "people", "in use"]

UNNAMED_FORMATS = frozenset({"processbench", "math_shepherd", "rlhflow", "stepwise", "csv"})
# `traces` names everything, so storing it finds what is known.
FORMATS = UNNAMED_FORMATS | {"prm800k"}
# What our exports write that an import puts into `meta`.
_OUR_FIELDS = frozenset(
    {"generator", "final_answer_correct", "task", "outcome", "comments"}
    | {"generation", "verifier_score"}
)
_NUMBERING = re.compile(r"\AStep \d+:")
_KNOWN_LABEL = "A label that names no annotator was left out: the trace has that label already."
_KEPT_IN_HISTORY = (
    "A label that names no annotator differs from those that its trace has, as in an edited "
    "export. It is kept in the trace's history, and does not count. To make it the trace's label, "
    "import with --unnamed-labels ruling. If the file is other people's own work, import with "
    "--unnamed-labels vote."
)
_NOT_IN_USE = (
    "A label that names no annotator is one that its trace has or had, but not the one in use, "
    "which stays. To make it the trace's label, import with --unnamed-labels ruling."
)
_RULED = "The label in the file took the place of the trace's, as a ruling."
_UNFINISHED = (
    "A label with an unrated step before any error cannot be a ruling. "
    "It is kept in the trace's history, and does not count."
)
_LACKS_IMAGES = (
    "The row has text of a stored trace with images, but names no one whole trace, so its label "
    "would have no images to go with. To edit the labels of such traces, export them as csv or "
    "traces."
)
# Stored as the comment. That also changes the digest, so the label can still come in as a vote.
_NOT_COUNTED = "From a file that names no annotator. It was never counted."


class _WithImages(NamedTuple):
    """A stored trace that has images."""

    digest: str | None
    own_id: str | None
    of_problem: tuple[str, ...]
    of_steps: list[tuple[str, ...]]
    all_images: list[str]


class OwnExports:
    """One import's view of the project. A problem's traces are read once, when a row names it."""

    def __init__(
        self, project: Project | None, rules: Rules, last_trace: int | None = None
    ) -> None:
        """Traces with ids above `last_trace` are the import's own. By default it has none yet."""
        self._project = project
        self._unnamed_labels, self._source = rules.unnamed_labels, rules.source
        if last_trace is None and project:
            last_trace = Trace.objects.aggregate(last=Max("pk"))["last"]
        self.last_trace = last_trace or 0
        self._problems_read: set[int] = set()
        # Hashes of what an export could have written, of stored traces, and of labelled ones.
        self._keys: set[int] = set()
        self._stored: set[int] = set()
        self._labelled: set[int] = set()
        # By a hash of each text that an export could have written of them.
        self._with_images: dict[int, list[_WithImages]] = defaultdict(list)

    def drop_known_rows(self, batch: list[Entry], report: ImportReport) -> list[Entry]:
        """Take out of each record what adds nothing, and mark those of which nothing is left.

        Return the batch without the rows that were rejected.
        """
        rows = [e for e in batch if e.record.format in FORMATS and e.kind == Kind.RECORD]
        rows = [each for each in rows if each.record.steps is not None]
        if not (rows and self._project and self.last_trace):
            return batch
        self._read_problems(self._project, rows)
        rejected = set()
        for each in rows if self._keys else ():
            if not (alike := self._give_images(each)):
                each.is_left_out = self._drop_known(each, report)
            elif each.record.reject and not self._is_row_of(each.record, alike):
                # Stored, it would be a trace that no one could judge, with a vote on another.
                report.reject(each.record.reject(_LACKS_IMAGES))
                rejected.add(id(each))
            else:  # with no problem it gets no entry in the journal either
                each.is_left_out, each.problem_digest, each.trace_digest = True, "", None
            report.duplicates += each.is_left_out
        return [each for each in batch if id(each) not in rejected]

    def _give_images(self, entry: Entry) -> list[_WithImages]:
        """Return the traces that it may be a row of, unless it can be given one's images."""
        row, name = entry.record, entry.record.seen[0].id
        if row.all_images or not (alike := self._with_images.get(_text_of(row))):
            return []
        named = [each for each in alike if name and str(name) in (each.digest, each.own_id)]
        if not named and hash(entry.trace_digest) in self._stored:
            return []
        first, *others = alike = named or alike
        if not others and len(first.of_steps) == len(steps := row.steps or []):
            pairs = zip(steps, first.of_steps, strict=True)
            whole = replace(row, steps=[replace(step, images=own) for step, own in pairs])
            whole.images = first.of_problem
            if identity.trace_digest(whole) == first.digest:
                entry.record, entry.trace_digest = whole, first.digest
                entry.problem_digest, entry.known_text_hash = identity.problem_digest(whole), None
                return []
        return alike

    def _is_row_of(self, row: TraceRecord, traces: list[_WithImages]) -> bool:
        return any(self._has_labels(replace(row, images=tuple(t.all_images))) for t in traces)

    def _drop_known(self, entry: Entry, report: ImportReport) -> bool:
        """Return whether nothing is left of the row."""
        row = entry.record
        digest, seen = hash(entry.trace_digest), row.seen[0]
        is_unnamed = row.format in UNNAMED_FORMATS and bool(row.annotations)
        # To drop only the labels that agree with ours would bias an independent data set.
        is_vote = is_unnamed and self._unnamed_labels == "vote" and digest in self._stored
        is_own_source = self._source and row.suggestions and digest in self._stored
        has_labels = not (is_vote or is_own_source) and self._has_labels(row)
        if has_labels and is_unnamed and digest in self._labelled and not self._is_in_use(row):
            if self._unnamed_labels == "ruling":
                has_labels = False
            else:
                report.warn(_NOT_IN_USE)
        name = None if seen.id is None else str(seen.id)
        is_seen = seen.meta.keys() <= _OUR_FIELDS and (
            hash((_text_of(row), name, row.references)) in self._keys
        )
        entry.had_known_labels |= has_labels
        if is_seen and has_labels and not row.gold:
            return True
        if digest not in self._stored:
            return False
        if is_seen:
            row.seen = []
        if has_labels and (row.annotations or row.suggestions):
            row.annotations, row.suggestions = [], []
            report.warn(_KNOWN_LABEL)
        elif is_unnamed and not is_vote and digest in self._labelled:
            self._keep_from_voting(entry, report)
        return False

    def _keep_from_voting(self, entry: Entry, report: ImportReport) -> None:
        row = entry.record
        annotation = row.annotations[-1]  # a reader adds the file's label after any named ones
        if self._unnamed_labels == "ruling" and annotation.finish == "complete":
            # The time makes it the latest ruling, even where an earlier one said the same.
            annotation.purpose, annotation.timestamp = "ruling", entry.stored_at
            report.warn(_RULED)
        else:
            row.history.append(replace(row.annotations.pop(), comment=_NOT_COUNTED))
            report.warn(_UNFINISHED if self._unnamed_labels == "ruling" else _KEPT_IN_HISTORY)

    def _is_in_use(self, row: TraceRecord) -> bool:
        return _label_key(row, row.annotations[-1], "in use") in self._keys

    def _has_labels(self, row: TraceRecord) -> bool:
        text = _text_of(row)
        for each in row.annotations:
            if row.format == "prm800k":
                made = (each.annotator, tuple(each.ratings))
                details = product((each.timestamp, None), (repr(each.notes), None))
                keys = [hash((text, *made, *more)) for more in details]
            else:
                keys = [_label_key(row, each, "people")]
            if self._keys.isdisjoint(keys):
                return False
        return all(
            each.ratings and hash((text, tuple(each.ratings), None, "anyone")) in self._keys
            for each in row.suggestions
        )

    def _read_problems(self, project: Project, rows: list[Entry]) -> None:
        from annotate.traces import load

        digests = {each.problem_digest for each in rows}
        named = {pk for [pk] in by_digest(project, digests, Problem, "id").values()}
        # A filter by project would pick the wrong index.
        with_images = Problem.objects.filter(text_digest__in=digests).values_list("pk", "project")
        named.update(pk for pk, owner in with_images if owner == project.pk)
        earlier = Trace.objects.filter(
            problem__in=named - self._problems_read, pk__lte=self.last_trace
        )
        stored = dict(earlier.values_list("pk", "problem"))
        self._problems_read.update(stored.values())
        for page in load.pages_of(list(stored), with_suggestions=True):
            traces = load.TraceLoader(project).some_traces(page, with_suggestions=True)
            for trace in traces.values():
                trace.history = [each for each in trace.history if each.comment != _NOT_COUNTED]
                self._keys.update(_keys_of(trace))
                self._stored.add(hash(trace.trace_id))
                if resolution.deciding(trace.annotations):
                    self._labelled.add(hash(trace.trace_id))
                if trace.all_images:
                    self._note_images(trace)

    def _note_images(self, trace: TraceRecord) -> None:
        name, steps = trace.seen[0].id, trace.steps or []
        own_id = None if name is None else str(name)
        of_steps = [step.images for step in steps]
        found = _WithImages(trace.trace_id, own_id, trace.images, of_steps, trace.all_images)
        bare = replace(trace, images=(), steps=[replace(step, images=()) for step in steps])
        rows = (text for each, _ in _with_each_label(bare) for text, _ in _rows_of(each))
        for text in {_text_of(bare), *rows}:
            self._with_images[text].append(found)


def _label_key(row: TraceRecord, annotation: AnnotationRecord, state: _LabelState) -> int:
    """Only in a sheet can someone have edited the marks alone."""
    marks = _label_of(annotation).marks if row.format == "csv" else None
    return hash((_text_of(row), tuple(annotation.ratings), marks and tuple(marks), state))


def _keys_of(trace: TraceRecord) -> Iterator[int]:
    """Yield a hash of each label, id and reference that an export of the trace may hold."""
    whole, own_id = _text_of(trace), trace.seen[0].id
    texts = {whole}
    for labelled, states in _with_each_label(trace):
        marks = labelled.label.marks if labelled.label else None
        for text, ratings in _rows_of(labelled):
            texts.add(text)
            yield from map(
                hash, product([text], [tuple(ratings)], {None, marks and tuple(marks)}, states)
            )
    names = (None, trace.trace_id, None if own_id is None else str(own_id))
    references = (References(), References(trace.references.answer), trace.references)
    yield from map(hash, product(texts, set(names), set(references)))
    for each in (*trace.annotations, *trace.history):
        # A line that came from PRM800K goes out with all of its notes, and any other with some.
        notes = repr(each.notes) if origin_of(each) else None
        for ratings in _as_learnt(_label_of(each)):
            yield hash((whole, each.annotator, tuple(ratings), each.timestamp, notes))


def _with_each_label(trace: TraceRecord) -> Iterator[tuple[TraceRecord, list[_LabelState]]]:
    """Yield the trace with each label that an export may have taken."""
    by_people = [trace] if trace.label_source != "machine" else []
    for each in (*trace.annotations, *trace.history):
        alone = [replace(each, purpose="")]
        by_people.append(replace(trace, annotations=alone, label=resolution.resolve(alone)))
        by_people.append(replace(trace, annotations=[], label=_label_of(each)))
    for one in by_people:
        # People's labels come back as suggestions where a file does not say who made them.
        states: list[_LabelState] = ["anyone", "people"]
        states += ["in use"] if one is trace else []
        yield from ((each, states) for each in (one, *resolution.alternatives_of(one)))
    unlabelled = replace(trace, annotations=[])
    by_machines = [resolution.suggested(unlabelled, each.source) for each in trace.suggestions]
    for label in (*by_machines, trace.accepted and Label(trace.accepted.ratings, "machine")):
        yield replace(unlabelled, label=label), ["anyone"]


def _rows_of(trace: TraceRecord) -> Iterator[tuple[int, Ratings]]:
    """Yield the text and ratings that each format, under each choice, writes of the label."""
    if (label := trace.label) is None:
        return
    whole = _text_of(trace)
    yield from ((whole, ratings) for ratings in (label.ratings, *_as_learnt(label)))
    is_plain = label.marks is None and 0 not in label.ratings
    for neutral, forgive in [(True, False)] if is_plain else product((True, False), repeat=2):
        if judged := judged_steps(trace, WriteOptions(neutral, forgive)):
            yield _text(trace, judged.texts), [1 if ok else -1 for ok in judged.labels]
    if row := processbench.write(trace, WriteOptions()):
        error = None if row["label"] == -1 else row["label"]
        yield _text(trace, row["steps"]), up_to_error(error, len(row["steps"]), "", first=0)


def _label_of(annotation: AnnotationRecord) -> Label:
    return Label(annotation.ratings, "human", marks_in(annotation.notes, len(annotation.ratings)))


def _as_learnt(label: Label) -> list[Ratings]:
    return [ratings_to_learn(label, forgive_corrected=forgive) for forgive in (False, True)]


def _text_of(trace: TraceRecord) -> int:
    return _text(trace, (step.text for step in trace.steps or ()))


def _text(trace: TraceRecord, steps: Iterable[str]) -> int:
    """Math-Shepherd's reader takes the number off a step that had one of its own."""
    texts = (_NUMBERING.sub("", text).strip() for text in steps)
    return hash((trace.problem, tuple(trace.all_images), *texts))

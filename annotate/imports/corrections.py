"""Change stored references, and tell a corrected file from one that merely disagrees.

A reference is its problem's, so a correction reaches all the traces that share it. A trace that
came with a reference of its own is corrected alone.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from django.db.models import F, Q
from msgspec.structs import asdict, astuple

from annotate import sql
from annotate.formats.native_format import as_text
from annotate.formats.records import Json, References, SourceFields
from annotate.imports.journal import WHOLE, Content, Entry, Kind, OtherReferences
from annotate.imports.store import by_digest, contradict, filled
from annotate.models import JournalEntry, Problem, Project, Trace, TraceText
from annotate.prelabels import withdrawn
from annotate.traces import identity

_NONE = References()


@dataclass
class Changes:
    """New references by id: of problems, and of traces that have their own."""

    problems: dict[int, References] = field(default_factory=dict)
    traces: dict[int, References] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.problems) + len(self.traces)


def apply(project: Project, changes: Changes) -> int:
    """Return how many suggestions were withdrawn. The caller holds the project."""
    if not changes:
        return 0
    traces = Trace.objects.filter(Q(problem__in=changes.problems) | Q(pk__in=changes.traces))
    before = withdrawn.references_of(list(traces.values_list("pk", flat=True)))
    withdrawn.mark(project, traces)
    sql.update(Problem, {pk: asdict(new) for pk, new in changes.problems.items()})
    sql.update(TraceText, {pk: {"references": new} for pk, new in changes.traces.items()})
    with_own = traces.filter(text__references__isnull=False).values_list(
        "pk", "text__references", "problem__answer", "problem__reference_solution"
    )
    alike = [pk for pk, own, *shared in with_own if References(**own) == References(*shared)]
    sql.update(TraceText, {pk: {"references": None} for pk in alike})

    after = withdrawn.references_of(before)
    regraded = [pk for pk in before if before[pk].answer != after[pk].answer]
    Trace.objects.filter(pk__in=regraded).update(outcome="")
    note_rewrite(project)
    return withdrawn.update(project, traces)


def note_rewrite(project: Project) -> None:
    """Have all that is derived worked out again."""
    project.note_label_change()
    Project.objects.filter(pk=project.pk).update(rewrites=F("rewrites") + 1)
    withdrawn.estimate_again(project)


class _Match(NamedTuple):
    """A record, the rows that it names, and their references."""

    entry: Entry
    problem: int
    trace: int | None
    shared: References
    own: References | None


@dataclass
class _Earlier:
    """What the journal holds of some problems. A key is a problem's id, and a trace's or None."""

    said: dict[tuple[int, int | None], list[Content]]
    by_hand: dict[int, list[Content]]
    # The keys that this import has had, and the problems whose references it has agreed with.
    met: set[tuple[int, int | None]]
    agreed: set[int]


class Corrector:
    """Finds the corrections in the batches of one import."""

    def __init__(self, project: Project, files: Collection[int], rule: OtherReferences) -> None:
        """`files` are the ids of the import's files. Its records never correct one another."""
        self._project, self._files, self._rule = project, files, rule
        self._corrected: set[str] = set()

    def changes_in(self, batch: Sequence[Entry]) -> Changes:
        changes = Changes()
        if self._rule == "keep" or not (disputed := self._disputed(batch)):
            return changes
        shared = {each.problem: each.shared for each in disputed}
        earlier = self._earlier({each.trace for each in disputed}, shared)
        for entry, problem, trace, _, own in disputed:
            new, held = entry.record.references, own or shared[problem]
            is_first, said = (problem, trace) not in earlier.met, []
            if trace or entry.trace_digest is None:  # otherwise its trace is new
                earlier.met.add((problem, trace))
                said = [*earlier.said[problem, trace], *earlier.by_hand[problem]]
            if is_first and contradict(new, held) and self._corrects(entry, held, said):
                if own is None and problem not in earlier.agreed:
                    shared[problem] = changes.problems[problem] = filled(new, held)
                    self._corrected.add(entry.problem_digest)
                elif trace:
                    changes.traces[trace] = filled(new, held)
            if not contradict(new, shared[problem]):
                earlier.agreed.add(problem)
        return changes

    def _disputed(self, batch: Sequence[Entry]) -> list[_Match]:
        """Return the records of each stored problem that any of them contradicts."""
        given = [e for e in batch if e.kind == Kind.RECORD and e.record.references != _NONE]
        digests = {each.problem_digest for each in given}
        named = by_digest(self._project, digests, Problem, "id", *asdict(_NONE))
        problems = {digest: (pk, References(*shared)) for digest, (pk, *shared) in named.items()}
        given = [each for each in given if each.problem_digest in problems]
        ids = by_digest(self._project, {each.trace_digest for each in given}, Trace, "id")
        stored = Trace.objects.filter(pk__in=[pk for [pk] in ids.values()])
        traces: dict[str | None, tuple[int | None, References | None]] = {
            digest: (pk, own and References(**own))
            for digest, pk, own in stored.values_list("digest", "pk", "text__references")
        }
        matches = []
        for each in given:
            problem, shared = problems[each.problem_digest]
            trace, own = traces.get(each.trace_digest, (None, None))
            matches.append(_Match(each, problem, trace, shared, own))
        disputed = {
            m.problem for m in matches if contradict(m.entry.record.references, m.own or m.shared)
        }
        return [each for each in matches if each.problem in disputed]

    def _corrects(self, entry: Entry, held: References, earlier: list[Content]) -> bool:
        # A record that the file left as it was does not follow one that it corrected.
        if self._rule == "replace" or entry.problem_digest in self._corrected:
            return True
        said = entry.said()
        given = [each.references for each in earlier if each.references != _NONE]
        if any(not contradict(said.references, each) for each in given):
            return False  # an old file, imported again, must not take a correction back
        return any(_is_same_record(said, e, held) for e in earlier if e.references != _NONE)

    def _earlier(self, traces: set[int | None], shared: dict[int, References]) -> _Earlier:
        found = _Earlier(defaultdict(list), defaultdict(list), set(), set())
        entries = JournalEntry.objects.filter(
            Q(trace__in=traces - {None}) | Q(trace=None) | Q(origin__in=self._files),
            problem__in=shared,
            kind__in=(*WHOLE, Kind.CORRECTION),
        )
        columns = ("problem", "trace", "origin", "content")
        for problem, trace, origin, content in entries.values_list(*columns).iterator():
            said = msgspec.convert(content, Content)
            if said.replaced is not None:
                found.by_hand[problem].append(said)
            elif origin not in self._files:
                found.said[problem, trace].append(said)
            elif said.references != _NONE:
                found.met.add((problem, trace))
                if not contradict(said.references, shared[problem]):
                    found.agreed.add(problem)
        return found


def _is_same_record(new: Content, old: Content, held: References) -> bool:
    """It has the same id or, with none, differs in nothing but its references."""
    if not (new.seen and old.seen):
        return False
    if new.seen[0].id is not None:
        return any(str(each.id) == str(new.seen[0].id) for each in old.seen if each.id is not None)
    labels, before = (set(map(identity.annotation_digest, each.annotations)) for each in (new, old))
    references = {*astuple(new.references), *astuple(held)} - {None}
    return labels <= before and any(_fit(new.seen[0], each, references) for each in old.seen)


def _fit(new: SourceFields, old: SourceFields, references: set[str]) -> bool:
    """With another `--map`, the column of answers that is not chosen is in `meta`."""

    def other_fields(meta: Json) -> Json:
        return {name: value for name, value in meta.items() if _as_text(value) not in references}

    return old.id is None and other_fields(new.meta) == other_fields(old.meta)


def _as_text(value: Any) -> str | None:
    return as_text(value) if isinstance(value, str | int | float) else None

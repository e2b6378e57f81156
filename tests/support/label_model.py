"""What the manual says a project's labels are, in plain Python and with no database.

A trace has three steps, and the machine calls every trace sound. A verdict is the step of the first
error, 0 for a sound trace, "give_up" or "bad_problem".
"""

from dataclasses import dataclass, field
from itertools import count, takewhile

RATINGS = {0: [1, 1, 1], 1: [-1, None, None], 2: [1, -1, None]}


@dataclass
class Member:
    # "working", "paused" or "set_aside".
    stage: str = "working"
    stage_before: str = "working"
    is_paused_by_gold: bool = False
    resumed_at: int = 0


@dataclass
class Task:
    """An assignment. `answered_at` is the moment of its latest revision."""

    person: str
    trace: str
    is_gold: bool
    saw_hints: bool = False
    state: str = "open"
    verdict: int | str | None = None
    answered_at: int = 0


@dataclass
class Audit:
    pool: set
    sample: set
    # None until it ends.
    accepted: set | None = None


@dataclass
class LabelModel:
    traces: list
    members: dict
    overlap: int = 1
    pass_mark: int = 1
    tasks: dict = field(default_factory=dict)
    rulings: list = field(default_factory=list)
    keys: dict = field(default_factory=dict)
    # Gold whose key rests only on a ruling that is set aside.
    flagged: set = field(default_factory=set)
    archived: set = field(default_factory=set)
    audit: Audit | None = None
    clock: count = field(default_factory=lambda: count(1))

    def is_working(self, name):
        return self.members[name].stage == "working"

    def opinions(self, trace, stages=("working",)):
        return [
            task
            for task in self.tasks.values()
            if task.trace == trace and not task.is_gold and task.verdict not in (None, "give_up")
            if self.members[task.person].stage in stages
        ]

    def ruling(self, trace, stages=("working",)):
        """Return the verdict of the latest ruling by someone in these stages, or None."""
        given = [v for t, by, v in self.rulings if t == trace and self.members[by].stage in stages]
        return given[-1] if given else None

    def verdicts(self, trace, *, unaided=False):
        if (ruled := self.ruling(trace)) is not None:
            return [ruled]
        return [task.verdict for task in self.opinions(trace) if not (unaided and task.saw_hints)]

    def agrees_with_machine(self, trace):
        return set(self.verdicts(trace, unaided=True)) == {0}

    def has_machine_label(self, trace):
        audit = self.audit
        is_accepted = audit and trace in (audit.accepted or ())
        is_supported = is_accepted and all(map(self.agrees_with_machine, audit.sample))
        return bool(is_supported) and not self.verdicts(trace)

    def label(self, trace):
        """Two people who disagree leave only the steps before their first difference."""
        if self.has_machine_label(trace):
            return RATINGS[0]
        if not (verdicts := self.verdicts(trace)) or "bad_problem" in verdicts:
            return None
        steps = zip(*(RATINGS[verdict] for verdict in verdicts), strict=True)
        shared = [votes[0] for votes in takewhile(lambda votes: len(set(votes)) == 1, steps)]
        return shared + [None] * (3 - len(shared)) if shared else None

    def is_wanted(self, trace):
        """A paused person's work is not used, but no one is asked to repeat it."""
        counted = ("working", "paused")
        is_settled = trace in self.archived or trace in self.keys or self.has_machine_label(trace)
        if is_settled or self.ruling(trace, counted) is not None:
            return False
        return len(self.opinions(trace, counted)) < self.overlap

    def gold_in_use(self):
        return self.keys.keys() - self.archived - self.flagged

    def gold_marks(self, name, since=0):
        return [
            task.verdict == self.keys[task.trace]
            for task in self.tasks.values()
            if task.person == name and task.is_gold and task.answered_at > since
            if task.trace in self.gold_in_use() and task.verdict != "give_up"
        ]

    def assess(self):
        """At a pass mark of 1 a single miss pauses someone, and at 0 nothing does."""
        for name, member in self.members.items():
            if member.stage == "working" or (member.stage == "paused" and member.is_paused_by_gold):
                has_missed = self.pass_mark and not all(self.gold_marks(name, member.resumed_at))
                member.stage = "paused" if has_missed else "working"
                member.is_paused_by_gold = bool(has_missed)

    def supervise(self, name, action):
        """Return whether the action applies."""
        member = self.members[name]
        match action, member.stage:
            case "pause", "working":
                member.stage, member.is_paused_by_gold = "paused", False
            case "resume", "paused":
                member.stage, member.resumed_at = "working", next(self.clock)
            case "set_aside", "working" | "paused":
                member.stage, member.stage_before = "set_aside", member.stage
                self.flagged |= {
                    t for t in self.keys if name == "reviewer" and self.ruling(t) is None
                }
            case "restore", "set_aside":
                member.stage = member.stage_before
                if name == "reviewer":  # no one else who rules is ever set aside
                    self.flagged.clear()
            case _:
                return False
        return True

    def mark_gold(self, trace, by, error):
        if self.ruling(trace) != error:
            self.rulings.append((trace, by, error))
        self.keys[trace] = error
        self.flagged.discard(trace)

    def end_audit(self):
        """An audit of three accepts the rest of its pool only if it finds no error."""
        audit = self.audit
        is_clean = all(
            self.agrees_with_machine(each)
            and not (self.is_wanted(each) or each in self.archived or each in self.keys)
            and not self.has_held_work(each)
            for each in audit.sample
        )
        rest = audit.pool - audit.sample if is_clean else set()
        audit.accepted = {
            each for each in rest if self.is_wanted(each) and not self.has_any_work(each)
        }

    def has_held_work(self, trace):
        """Such a trace awaits review, unless it has a ruling that stands."""
        held = self.opinions(trace, ("paused",)) or self.ruling(trace, ("paused",)) is not None
        return bool(held) and self.ruling(trace) is None

    def has_any_work(self, trace):
        """Tries from when it was gold count too."""
        return any(
            task.trace == trace and task.verdict not in (None, "give_up")
            for task in self.tasks.values()
            if self.members[task.person].stage != "set_aside"
        )

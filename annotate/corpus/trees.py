"""A problem's tree as a list of branches, for its page and the API."""

from msgspec import Struct

from annotate.corpus.families import stored_families
from annotate.labelling import sample
from annotate.models import Trace
from inference.family import Node
from inference.grading import quick_grade

MOST_BRANCHES = 300


class Branch(Struct):
    """Steps that its attempts share. Of the `trials`, whose outcome is known, so many are `right`.

    It carries on from the last branch before it that has a lower `level`.
    """

    level: int
    first_step: int
    steps: list[str]
    right: int
    trials: int
    # The trace that was asked for goes this way.
    is_own: bool
    # The attempts that end here.
    trace_ids: list[str]
    rollouts: int

    @property
    def last_step(self) -> int:
        return self.first_step + len(self.steps) - 1


class Tree(Struct):
    right: int
    trials: int
    branches: list[Branch]
    # Whether it has more branches than are listed.
    is_cut: bool


def tree_of(trace: Trace) -> Tree:
    # Whoever rules on an audit's sample must not see what the machines made of it.
    is_audited = sample.under_audit(trace.pk).exists()
    (family,) = stored_families(
        [trace.problem_id], quick_grade, trace.project.split_rule, with_rollouts=not is_audited
    ).values()
    own = set(family.tree.path(step.text for step in trace.text.steps))
    branches: list[Branch] = []
    waiting = [(node, 0) for node in _last_first(family.tree, own)]
    while waiting and len(branches) < MOST_BRANCHES:
        node, level = waiting.pop()
        first, steps = node, [node.text]
        while len(node.children) == 1 and not node.ends:
            (node,) = node.children.values()
            steps.append(node.text)
        ids = [each.trace_id for each in node.ends if each.trace_id]
        rollouts = sum(family.attempts[each] for each in node.ends if not each.trace_id)
        counts = (first.right, first.trials)
        branches.append(Branch(level, first.depth, steps, *counts, first in own, ids, rollouts))
        waiting += [(child, level + 1) for child in _last_first(node, own)]
    return Tree(family.tree.right, family.tree.trials, branches, bool(waiting))


def _last_first(node: Node, own: set[Node]) -> list[Node]:
    """The trace's own branch is shown first, and then the better ones."""
    order = sorted(node.children.values(), key=lambda n: (n not in own, -(n.rate or 0), -n.trials))
    return order[::-1]

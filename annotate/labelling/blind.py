"""The blind set: traces that come in random order and with no hint, to measure machines by.

It is the traces with the lowest `blind_share` of draws, and those of the held-out problems. The
queue's order passes over them. Were they drawn from whatever is left instead, an order that takes
the hard ones first would leave a sample that flatters the machines.
"""

from typing import Any

from django.db.models import Exists, OuterRef, Q

from annotate.models import Problem, Project
from annotate.models.projects import digest_at

# Of the trace `t`. The || keeps the planner off the index of draws.
SQL = """(t.draw || '' < %(blind_end)s OR (%(holds_out)s AND
    (SELECT p.split FROM annotate_problem p WHERE p.id = t.problem_id) <> 'train'))"""


def exists_in(project: Project) -> bool:
    """With no blind share and no reward model there is nothing to measure."""
    return project.blind_share > 0 or project.model_in_use_id is not None


def parameters(project: Project) -> dict[str, Any]:
    return {"blind_end": digest_at(project.blind_share), "holds_out": exists_in(project)}


def condition(project: Project) -> Q:
    held_out = Problem.objects.filter(pk=OuterRef("problem")).exclude(split="train")
    by_draw = Q(draw__lt=digest_at(project.blind_share))
    return by_draw | Q(Exists(held_out)) if exists_in(project) else by_draw

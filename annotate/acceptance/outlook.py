"""What researchers are told of labelling to a target: its stage, and the reading that is left."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from django.core.cache import cache
from msgspec import Struct

from annotate.acceptance import audit, pools, sample, target
from annotate.models import Project
from annotate.queue import rebuild
from training.label_stats import audits
from training.target import Plan, plan

Stage = Literal["off", "learning", "labelling", "auditing", "done"]

_LIMITS = (0, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2)
# From this size the forecast is slow enough to be kept for a moment.
_LARGE_POOL, _KEEP_SECONDS = 20_000, 30


class AutoLabel(Struct):
    """`accepted` counts the traces that have a label which a target accepted."""

    stage: Stage
    accepted: int


@dataclass(frozen=True)
class Forecast:
    """It goes by the estimate's own risks, and promises nothing."""

    # For each error allowed, the share of what is unlabelled that people would read.
    reading: dict[float, float]
    # Under the project's own target.
    plan: Plan | None


def auto_label(project: Project) -> AutoLabel:
    accepted = sum(pools.in_use(each).count() for each in sample.accepted_by_target(project))
    return AutoLabel(_stage(project), accepted)


def _stage(project: Project) -> Stage:
    if not project.target_error:
        return "off"
    is_any_left = project.traces.filter(annotations_needed__gt=0).exists()
    if not (is_any_left or rebuild.is_recounting(project)) and project.traces.exists():
        return "done"
    if audit.under_way(project):
        return "auditing"
    return "learning" if project.is_learning else "labelling"


def forecast(project: Project) -> Forecast | None:
    """Return nothing until the estimate is calibrated, or when no trace is left."""
    key = f"forecast:{project.pk}:{project.mode}:{project.target_error}"
    if cached := cache.get(key):
        return cached  # type: ignore[no-any-return]
    if not len(pool := target.unlabelled_pool(project)):
        return None
    current = audit.under_way(project)
    risk = audits.risk_of(current.attempt if current else target.next_attempt(project))
    size, spent = sample.project_size(project, project.mode), sample.error_spent(project)
    left = sample.size_of(pools.unlabelled(project), project.mode)
    limits = sorted({*_LIMITS, project.target_error})
    plans = {limit: plan(pool, limit * size - spent, risk) for limit in limits}
    spared = {limit: float(np.sum(pool.sizes)) - each.reading for limit, each in plans.items()}
    found = Forecast(
        {limit: 1 - each / max(1, left) for limit, each in spared.items()},
        plans[project.target_error] if project.target_error else None,
    )
    if len(pool) >= _LARGE_POOL:
        cache.set(key, found, _KEEP_SECONDS)
    return found

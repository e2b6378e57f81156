"""The audit trail: who changed what, and when."""

from typing import Any, Literal

from annotate.db import writing
from annotate.models import Event, Project

Topic = Literal["labels", "roles", "settings", "models", "exports"]


def record(
    project: Project | None,
    topic: Topic,
    action: str,
    summary: str,
    *,
    trace: str = "",
    automatic: bool = False,
    **details: Any,
) -> None:
    """Call in the transaction that makes the change. An `automatic` one is no person's act."""
    with writing():
        Event.objects.create(
            project=project,
            topic=topic,
            action=action,
            summary=summary,
            trace=trace,
            details=details or None,
        )

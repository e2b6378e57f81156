"""The audit trail: who changed what, and when."""

from annotate.trail.actors import act_as, acting
from annotate.trail.recording import Topic, changes_between, record, recorded_when_read

__all__ = ["Topic", "act_as", "acting", "changes_between", "record", "recorded_when_read"]

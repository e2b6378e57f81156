"""Why a labeller says what it does. These shapes are stored and exported."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Probe(Struct, forbid_unknown_fields=True):
    """Rollouts from the first `steps` steps. Those of `unknown` outcome are not among `trials`."""

    steps: Count
    successes: Count
    trials: Count
    unknown: Count = 0


class Evidence(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """`summary` is about the trace, and `notes` has one entry a step, or none at all."""

    summary: str = ""
    notes: list[str | None] = []
    probes: list[Probe] = []


class Transcript(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What a model wrote: a rollout from the first `steps` steps, or else about the whole trace."""

    text: str
    verdict: str
    steps: Count | None = None

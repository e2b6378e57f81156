"""How like the reference solution each step is. Likeness is not truth, so nothing is rated."""

import asyncio

from msgspec import Struct

from inference.alignment import align
from inference.labellers.evidence import Evidence
from inference.labellers.protocol import Finding, Labeller, Tools, Trace

_SUMMARY = "Similarity to the reference solution. A wrong step can be very like a right one."
_WORTH_QUOTING, _LONGEST_QUOTE = 0.25, 600


class Settings(Struct, forbid_unknown_fields=True):
    pass


async def label(trace: Trace, settings: Settings, tools: Tools) -> Finding:
    steps = [trace.steps[number - 1] for number in trace.positions]
    if not (found := await asyncio.to_thread(align, steps, trace.reference_solution or "")):
        return Finding(abstention="no_solution")
    matches = dict(zip(trace.positions, found, strict=True))
    notes = {
        number: f"The reference has: {match.passage}"
        for number, match in matches.items()
        if match.similarity >= _WORTH_QUOTING and len(match.passage) <= _LONGEST_QUOTE
    }
    return Finding(
        scores=trace.by_step({number: match.similarity for number, match in matches.items()}),
        evidence=Evidence(_SUMMARY, trace.by_step(notes)),
    )


LABELLER = Labeller(
    "Expert match",
    "Lines the steps up with the reference solution, and shows how alike they are. "
    "It rates nothing, and needs no model.",
    "similarity",
    Settings,
    label,
    reveals_reference=True,
)

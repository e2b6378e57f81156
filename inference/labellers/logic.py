"""Prove or refute algebra and propositional steps, with SymPy and Z3."""

from inference.evidence import Evidence
from inference.labellers.protocol import Finding, Labeller, LabellerTrace, NoSettings, Resources

# Import `checking` only in a bounded process: it loads SymPy and Z3, and may run for long.
_CHECK = "inference.checks.logic.check:check"

_SUMMARY = "Checks that formulas follow from earlier ones, not that they fit the problem."


async def label(trace: LabellerTrace, settings: NoSettings, resources: Resources) -> Finding:
    checked = await resources.call(_CHECK, trace.problem, trace.steps)
    if checked is None:
        return Finding(abstention="out_of_time")
    ratings = {number: r for number in trace.positions if (r := checked[number - 1][0])}
    if not ratings:
        return Finding(abstention="unparsed")
    return Finding(
        ratings=trace.by_step(ratings),
        scores=trace.by_step({number: float(rating == 1) for number, rating in ratings.items()}),
        evidence=Evidence(_SUMMARY, trace.by_step({n: checked[n - 1][1] for n in ratings})),
    )


LABELLER = Labeller(
    "Logic check",
    "Proves or refutes rewrites of algebra and steps of propositional logic, with a "
    "counter-example. It skips what it cannot parse, and needs no model.",
    "correctness",
    NoSettings,
    label,
    is_exact=True,
    ignores_reference=True,
    abstentions={"unparsed": "no algebra or logic that it could prove or refute"},
)

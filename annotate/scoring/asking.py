"""The site's side: turn an order into an errand, and wait for the scorer."""

import threading

from annotate.errors import InvalidError
from annotate.formats.limits import MAX_LINES_TO_SPLIT, MAX_STEPS, TOO_MANY_STEPS
from annotate.formats.records import Step, given_answer
from annotate.formats.splitting import SplitRule, split_response
from annotate.machine.reward import registry
from annotate.machine.reward.examples import as_reward_trace
from annotate.models import Project
from annotate.scoring import link
from annotate.scoring.shapes import BusyError, Errand, Item, ScoreOrder, ScoreReply, VersionKey

# The web server has this many threads over and above those that annotators need.
WAITING_CALLERS = 16

_places = threading.BoundedSemaphore(WAITING_CALLERS)


def score(project: Project, order: ScoreOrder) -> ScoreReply:
    version = registry.chosen(project, order.version)
    if not _places.acquire(blocking=False):
        raise BusyError(
            f"{WAITING_CALLERS} requests are waiting for scores already. "
            "Send fewer at once, with more items in each."
        )
    try:
        errand = Errand(VersionKey(version.pk, version.finished_at), order.aggregation, [], [])
        for at, item in enumerate(order.items):
            try:
                _add(errand, item, project.split_rule)
            except InvalidError as error:
                raise InvalidError(f"items[{at}]: {error}") from None
        reply = link.send(errand)
    finally:
        _places.release()
    for item, trace, scored in zip(order.items, errand.traces, reply.items, strict=True):
        scored.steps = None if item.response is None else list(trace.steps)
    return reply


def _add(errand: Errand, item: Item, rule: SplitRule) -> None:
    if not item.problem.strip():
        raise InvalidError("The problem is empty.")
    steps, reference = _steps_of(item, rule), "" if item.answer is None else str(item.answer)
    if any(step.takes_rating and not step.text.strip() for step in steps):
        raise InvalidError("A step is blank.")
    errand.traces.append(as_reward_trace(item.problem, steps))
    # An answer that was only thought of has not been given.
    said = [step for step in steps if step.kind != "thinking"]
    errand.answers.append((given_answer(said, None), reference) if reference.strip() else None)


def _steps_of(item: Item, rule: SplitRule) -> list[Step]:
    if (item.steps is None) == (item.response is None):
        raise InvalidError("Give either `steps` or `response`.")
    if item.response is None:
        return [
            Step(each, "reasoning") if isinstance(each, str) else Step(each.text, each.kind)
            for each in item.steps or ()
        ]
    if item.response.count("\n") > MAX_LINES_TO_SPLIT:
        raise InvalidError(f"The response has more than {MAX_LINES_TO_SPLIT:,} lines.")
    if len(steps := split_response(item.response, rule).steps) > MAX_STEPS:
        raise InvalidError(TOO_MANY_STEPS)
    return steps

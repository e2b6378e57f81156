"""Whether a new model may take the place of the one in use."""

from collections.abc import Sequence

from training.bootstrap import Estimate
from training.examples import Example

# With fewer, a bootstrap can show nothing.
MIN_TRACES, MIN_OF_A_KIND = 20, 5


def too_few(validation: Sequence[Example]) -> str:
    """Say what the validation split lacks, if it cannot tell two models apart."""
    rated = [each for each in validation if each.is_rated]
    flawed = sum(-1 in each.ratings for each in rated)
    with_sound = sum(1 in each.read or 0 in each.read for each in rated)
    if len(rated) >= MIN_TRACES and min(flawed, with_sound) >= MIN_OF_A_KIND:
        return ""
    if len(rated) < MIN_TRACES:
        return f"A check takes {MIN_TRACES} labelled validation traces, and it had {len(rated)}."
    kind, count = ("an error", flawed) if flawed < MIN_OF_A_KIND else ("a sound step", with_sound)
    return f"A check takes {MIN_OF_A_KIND} validation traces with {kind}, and it had {count}."


def is_worse(auroc_gain: Estimate) -> bool:
    """A newer model has seen more, so it has the benefit of the doubt."""
    return auroc_gain.high < 0

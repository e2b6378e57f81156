import pytest


@pytest.fixture(autouse=True)
def _with_a_scorer(scorer_at_hand):
    """Or the score route would refuse everything before it had read it."""

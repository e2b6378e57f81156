import numpy as np

from inference.reward.features import step_features
from inference.reward.protocol import RewardTrace
from training import parallel_features
from training.parallel_features import ParallelFeatures

TRACES = [RewardTrace(f"Add {n}.", ("Hm.", f"{n} + 2 = 5", "Done.")) for n in range(5)]


def test_helpers_give_the_same_features_in_order_and_may_die(monkeypatch):
    monkeypatch.setattr(parallel_features, "_TRACES_BEFORE_HELP", 0)
    monkeypatch.setattr(parallel_features, "_cores", lambda: 2)
    counts = [3, 1, 2, 3, 2]

    with ParallelFeatures() as compute:
        shared = compute(TRACES, counts)
        [helper] = compute._helpers
        assert helper.poll() is None
        helper.kill()
        alone = compute(TRACES, counts)

    for trace, count, *found in zip(TRACES, counts, shared, alone, strict=True):
        assert all(np.array_equal(rows, step_features(trace)[:count]) for rows in found)

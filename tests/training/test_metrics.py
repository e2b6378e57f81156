import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference import comparison
from inference.reward.protocol import RewardTrace, Scores, softmax
from training import metrics
from training.calibration import calibrate
from training.data import Example
from training.splits import hashed_split


def examples(*all_ratings, problem=None):
    return [
        Example(RewardTrace(problem or f"Problem {n}", ("step",) * len(ratings)), tuple(ratings))
        for n, ratings in enumerate(all_ratings)
    ]


def scores(*rows):
    return [Scores(np.array(row, float), np.zeros(len(row))) for row in rows]


def test_finding_an_error_at_the_wrong_step_gives_an_f1_of_zero():
    results = metrics.measure(examples([1, -1], [1, 1]), scores([0.1, 0.9], [0.9, 0.9]), 0.5)

    assert results.f1.value == 0


def test_f1_is_the_harmonic_mean_of_the_two_accuracies():
    labelled = examples([1, -1], [-1, None], [1, 1], [None, 1])
    results = metrics.measure(labelled, scores([0.9, 0.1], [0.9, 0.1], [0.9, 0.9], [0, 0]), 0.5)

    assert results.f1.value == pytest.approx(200 * 0.5 * 1 / 1.5)


def test_a_trace_that_was_not_read_to_its_end_is_never_clean():
    labelled = examples([1, 1, -1], [1, 1, 1], [-1, None, None])

    results = metrics.measure(labelled, scores([0.9, 0.9], [0.9, 0.9], [0.1]), 0.5)

    assert (results.steps, results.steps_beyond_limit, results.f1.value) == (5, 2, 0)


def test_with_one_class_or_nothing_there_is_no_figure():
    for labelled, scored in ((examples([1, 1]), scores([0.9, 0.8])), ([], [])):
        results = metrics.measure(labelled, scored, 0.5)

        assert (results.auroc, results.f1) == (None, None)


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 1]), st.booleans()), max_size=12))
def test_auroc_is_the_share_of_pairs_in_the_right_order(steps):
    pairs = [
        (a > b) + (a == b) / 2 for a, good in steps for b, other in steps if good and not other
    ]
    labelled = examples(*([1 if is_sound else -1] for _, is_sound in steps))

    found = metrics.step_auroc(labelled, scores(*([score] for score, _ in steps)))

    assert found == (pytest.approx(np.mean(pairs)) if pairs else None)
    assert found == pytest.approx(comparison.auroc(steps))


def test_calibration_error_is_the_gap_between_chance_and_share():
    labelled = examples(*([[-1]] * 10 + [[1]] * 10 + [[1]] * 20))

    results = metrics.measure(labelled, scores(*([[0.8]] * 20 + [[0.9]] * 20)), 0.5)

    assert results.calibration_error.value == pytest.approx((0.3 + 0.1) / 2)
    assert [(round(b.predicted, 2), b.observed) for b in results.reliability] == [
        (0.1, 0),
        (0.2, 0.5),
    ]


def test_copies_of_one_problem_do_not_narrow_an_interval():
    random = np.random.default_rng(0)
    labelled, scored = examples(*[[1, -1]] * 20), scores(*random.random((20, 2)))

    once, ten_times = (metrics.measure(labelled * n, scored * n, 0.5).auroc for n in (1, 10))

    assert (ten_times.low, ten_times.high) == pytest.approx((once.low, once.high))


def test_a_perfect_score_on_thirty_errors_is_not_a_certain_one():
    results = metrics.measure(examples(*[[1, -1]] * 30), scores(*[[0.9, 0.1]] * 30), 0.5)

    assert (results.auroc.low, results.auroc.high) == pytest.approx((0.9, 1))


def test_pairing_shows_a_small_loss_that_separate_intervals_would_hide():
    random = np.random.default_rng(0)
    labelled, old = examples(*[[1, -1]] * 100), random.random((100, 2)) * 0.9
    new = old + np.array([0, 0.04])

    gain = metrics.auroc_gain(labelled, scores(*new), scores(*old))

    alone = metrics.measure(labelled, scores(*old), 0.5).auroc
    assert gain.high < 0
    assert alone.low < alone.value + gain.value


def test_the_position_baseline_learns_from_the_training_split_alone():
    late_errors, early_errors = examples(*[[1, -1]] * 9), examples([-1, None], [1, 1])

    assert metrics.position_baseline(late_errors, late_errors).value == 1
    assert metrics.position_baseline(late_errors, early_errors).value == 0.25


def test_the_threshold_falls_between_the_classes_even_when_both_score_high():
    labelled = examples(*([[1, -1]] * 5 + [[1, 1]] * 5))

    assert (
        0.7 < metrics.best_threshold(labelled, scores(*([[0.9, 0.7]] * 5 + [[0.9, 0.9]] * 5))) < 0.9
    )


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    true = np.column_stack([random.normal(-1, 1.5, 4000), np.full(4000, -30), np.zeros(4000)])
    labelled = examples(*([-1 if random.random() < p else 1] for p in softmax(true)[:, 0]))

    found = calibrate(labelled, (3 * (true + np.array([0.5, 0, 0])))[:, None])

    assert (found.scale, found.bias[0]) == pytest.approx((1 / 3, -0.5), abs=0.09)


def test_a_problems_split_never_changes():
    splits = [hashed_split(f"Problème {n}\n") for n in range(12)]

    assert splits == [
        "train",
        "train",
        "train",
        "test",
        "train",
        "train",
        "train",
        "train",
        "train",
        "train",
        "test",
        "validation",
    ]

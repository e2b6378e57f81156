"""Cross-validate the small reward models: five folds by problem, steps up to the first error.

Each fold's model is trained as `steplabel train --data` would train it on the other four, so it
learns from 64% of a file. The figures are not comparable with published ProcessBench scores,
whose models never see the benchmark.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.labelled_sets import ABOUT, labelled_set
from inference.reward.loader import ModelSource, load
from inference.reward.protocol import RewardTrace, Scores
from training import metrics
from training.config import TrainingSettings
from training.data import DataSplits, Example
from training.report import format_estimate
from training.run import train
from training.splits import hashed_split

FOLDS = 5


def cross_validate(
    examples: Sequence[Example], settings: TrainingSettings, cache: Path
) -> list[str]:
    """Return a row of the table. Pooled figures judge all the folds' scores together."""
    problems = sorted({each.trace.problem for each in examples})
    places = np.random.default_rng(settings.seed).permutation(len(problems))
    fold_of = dict(zip(problems, places % FOLDS, strict=True))
    held: list[Example] = []
    scores: list[Scores] = []
    by_fold, seconds = [], 0.0
    for fold in range(FOLDS):
        test = [each for each in examples if fold_of[each.trace.problem] == fold]
        rest = [each for each in examples if fold_of[each.trace.problem] != fold]
        data = DataSplits.of(replace(each, split=hashed_split(each.trace.problem)) for each in rest)
        with TemporaryDirectory() as folder:
            start = time.process_time()
            train(data, settings, Path(folder), cache=cache)
            seconds += time.process_time() - start
            model = load(ModelSource(folder, cache=cache))
        scored = model.scorer.score([each.trace for each in test])
        results = metrics.measure(test, scored, model.threshold)
        figures = results.auroc, metrics.position_baseline(data.train, test), results.f1
        by_fold.append([figure.value if figure else np.nan for figure in figures])
        held, scores = held + test, scores + scored
    auroc, position, f1 = np.mean(by_fold, axis=0)
    pooled = metrics.measure(held, scores, threshold=0.5)
    return [
        format_estimate(pooled.auroc),
        f"{auroc:.3f}",
        f"{position:.3f}",
        f"{f1:.1f}",
        format_estimate(pooled.calibration_error),
        f"{seconds / FOLDS:.1f}",
    ]


def as_far_as_read(example: Example) -> Example:
    """Later steps change no score and no figure, and would cost `head` a third more time."""
    trace = RewardTrace(example.trace.problem, example.trace.steps[: len(example.read)])
    return replace(example, trace=trace, ratings=example.read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["math", "gsm8k"], help=ABOUT)
    parser.add_argument("--preset", choices=("quick", "head"), default="quick")
    parser.add_argument("--base", default="", help="the language model, for head")
    parser.add_argument("--cache", type=Path, help="keep head's step states here for another run")
    parser.add_argument("--seed", type=int, default=0, help="of the folds and the models")
    options = parser.parse_args()
    settings = TrainingSettings(options.preset, options.base, seed=options.seed)
    print(
        "| data | pooled step AUROC | mean of folds | position alone | F1 | calibration error "
        "| CPU seconds to train |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    with TemporaryDirectory() as temporary:
        for name in options.sets:
            examples = [as_far_as_read(each) for each in labelled_set(name)]
            row = cross_validate(examples, settings, options.cache or Path(temporary))
            print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

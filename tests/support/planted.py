"""Labelled traces whose errors follow a known rule, for models to find."""

import random
from dataclasses import replace

from inference.reward.loader import ModelSource, load
from inference.reward.protocol import RewardTrace
from training.config import TrainingSettings
from training.data import DataSplits, Example
from training.run import train
from training.splits import hashed_split

SOUND = ("Count the red boxes.", "That leaves the green ones.", "Each shelf holds several.")
FLAWED = "Perhaps we assume the rest."


def planted(count, *, sound=SOUND, flawed=FLAWED, flawed_share=0.5):
    """Each trace has four steps, and `flawed` is its error, if it has one."""
    chance, examples = random.Random(0), []
    for number in range(count):
        steps, ratings = chance.choices(sound, k=4), [1] * 4
        if chance.random() < flawed_share:
            at = chance.randrange(4)
            steps[at], ratings[at:] = flawed, [-1] + [None] * (3 - at)
        problem = f"How many boxes are in room {number}?"
        trace = RewardTrace(problem, tuple(steps))
        examples.append(Example(trace, tuple(ratings), hashed_split(problem), -1 not in ratings))
    return examples


def all_for_training(examples):
    return [replace(each, split="train") for each in examples]


def trained(folder, examples, *, on_progress=lambda progress: None, cache=None, **settings):
    """Return the manifest, and the scorer as it is loaded from the folder."""
    manifest = train(
        DataSplits.of(examples), TrainingSettings(**settings), folder, on_progress, cache
    )
    return manifest, load(ModelSource(str(folder), cache=cache)).scorer


def soundness(scorer, *steps):
    return scorer.score([RewardTrace("How many boxes are in the hall?", steps)])[0].sound

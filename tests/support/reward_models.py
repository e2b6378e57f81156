"""Scripted reward models, by name. They read each step's score from its text."""

import re
import zlib

import numpy as np

from inference.reward.protocol import Scores

_CHANGES = {
    "literal": lambda sound: sound,
    "literal-too": lambda sound: sound,
    "contrary": lambda sound: 1 - sound,
    "short-sighted": lambda sound: sound[:3],
    "constant": lambda sound: np.full_like(sound, 0.50003),
    "two-columns": lambda sound: np.stack([sound, sound], axis=1),
    "one-too-many": lambda sound: np.append(sound, 0.5),
    "not-a-number": lambda sound: sound * np.nan,
}


class Scripted:
    def __init__(self, change):
        self.change = change

    def score(self, traces):
        sound = [self.change(np.array([_score(t.steps[at]) for at in t.rateable])) for t in traces]
        return [Scores(each, np.zeros_like(each)) for each in sound]


def load(source):
    return Scripted(_CHANGES[source.name])


def _score(step):
    stated = re.search(r"scores (0\.\d+|1\.0|[01]\b(?!\.\d))", step)
    return float(stated[1]) if stated else zlib.crc32(step.encode()) / 2**32

"""The training loop. Every process of the team runs it, and the leader writes the files."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import torch

from inference.reward.packing import batches
from inference.reward.protocol import CLASSES, Floats
from training.calibration import calibrate
from training.errors import TrainingError
from training.finetuning import defaults, notes
from training.finetuning.checkpoints import Checkpoints, Reached, fingerprint
from training.finetuning.classifier import Classifier, load_classifier
from training.finetuning.learner import Learner
from training.finetuning.lessons import Lesson, prepare, schedule, tokens_in, weight_of
from training.finetuning.loss import base_rate_loss, mean_loss
from training.finetuning.team import Team
from training.fitting import Fitted, Progress, Task, Watcher

_WARM_UP_SHARE = 0.1
_MOST_VALIDATIONS = 20
_BATCHES_BETWEEN_REPORTS = 4


def train(task: Task, team: Team) -> Fitted:
    settings, watch = task.settings, task.watch
    chosen = defaults.choose(settings, team.device)
    watch(Progress("Loading the base model"))
    classifier = load_classifier(chosen.base, settings.preset, settings.seed, team.device)

    watch(Progress("Tokenising"))
    encoder = classifier.backbone.encoder(chosen.max_tokens)
    lessons, beyond_limit = prepare(task.data.train, encoder, settings.objective)
    validation, _ = prepare(task.data.validation, encoder, settings.objective)
    if not (lessons := [lesson for lesson in lessons if lesson.weight]):
        raise TrainingError(
            f"No labelled step lies within the length limit of {encoder.max_tokens:,} tokens. "
            "Raise max_tokens, or choose a base model that reads more."
        )
    chosen = replace(chosen, max_tokens=encoder.max_tokens)
    batch_tokens = settings.batch_tokens or defaults.batch_tokens(tokens_in(lessons))
    settings = replace(settings, **asdict(chosen), batch_tokens=batch_tokens)
    updates = schedule(lessons, chosen.epochs, batch_tokens, settings.seed)
    total = len(updates)
    # One divisor for all: an update's own weight would cancel a machine label's lower one.
    divisor = sum(map(weight_of, updates)) / total
    validate_every = _validation_interval(updates, validation)

    learner = Learner(classifier, team)
    run = fingerprint(settings, lessons, classifier.network)
    checkpoints = Checkpoints(task.folder, run, learner.state)
    if reached := checkpoints.restore():
        watch(Progress("Resuming from a checkpoint", reached.updates, total))
    else:
        reached = Reached(0, mean_loss(validation, _untrained_logits(validation)))
        watch(Progress("Training", 0, total, validation_loss=reached.first_validation_loss))

    for done, update in enumerate(updates[reached.updates :], start=reached.updates + 1):
        rate = chosen.learning_rate * _rate_share(done, total)
        loss = learner.update(update, divisor, rate) / weight_of(update)
        if team.is_leader and done < total:
            checkpoints.save_if_due(replace(reached, updates=done))
        validation_loss = None
        if done % validate_every == 0 or done == total:
            logits = _logits(classifier, validation, team, watch)
            validation_loss = mean_loss(validation, logits)
        watch(Progress("Training", done, total, loss, validation_loss))

    watch(Progress("Saving"))
    calibration = calibrate([lesson.example for lesson in validation], logits)
    if team.is_leader:
        classifier.save(task.folder, calibration)
        checkpoints.remove()
    losses = reached.first_validation_loss, validation_loss, base_rate_loss(lessons, validation)
    return Fitted(
        kind="transformer",
        scoring={"max_tokens": encoder.max_tokens, "layout": asdict(encoder.layout)},
        settings=settings,
        is_calibrated=calibration is not None,
        steps_beyond_limit=beyond_limit,
        notes=[*notes.on_training(total, *losses), *notes.on_use(encoder, classifier.precision)],
    )


def _rate_share(update: int, total: int) -> float:
    """Rise in a line to 1, then fall in a line towards 0."""
    warm_up = math.ceil(_WARM_UP_SHARE * total)
    return min(update / warm_up, (total + 1 - update) / (total + 1 - warm_up))


def _validation_interval(updates: list[list[Lesson]], validation: Sequence[Lesson]) -> int:
    """Validation reads at most half as many tokens as training, and needs no backward pass."""
    affordable = sum(map(tokens_in, updates)) // (2 * tokens_in(validation) + 1)
    return math.ceil(len(updates) / min(max(affordable, 1), _MOST_VALIDATIONS))


def _untrained_logits(lessons: Sequence[Lesson]) -> list[Floats]:
    """The head starts at zero, so these are known without running the model."""
    return [np.zeros((len(lesson.targets), len(CLASSES))) for lesson in lessons]


def _logits(
    classifier: Classifier, lessons: Sequence[Lesson], team: Team, watch: Watcher
) -> list[Floats]:
    if not lessons:
        return []
    bounds = np.cumsum([0, *(len(lesson.targets) for lesson in lessons)])
    rows = np.zeros((bounds[-1], len(CLASSES)), np.float32)
    backbone, own, done = classifier.backbone, team.share(lessons), 0
    lengths = [len(lesson.encoded) for lesson in lessons]
    for some in batches(lengths, own, _BATCHES_BETWEEN_REPORTS * backbone.batch_tokens):
        watch(Progress("Validating", done, len(own)))
        read = backbone.read([lessons[i].encoded for i in some], classifier.logits, len(CLASSES))
        for index, logits in zip(some, read, strict=True):
            rows[bounds[index] : bounds[index + 1]] = logits
        done += len(some)
    everyone = torch.from_numpy(rows).to(team.device)
    team.add_up(everyone)
    return np.split(everyone.cpu().double().numpy(), bounds[1:-1])

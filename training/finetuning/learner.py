"""One update of the weights, in as many pieces as memory requires."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inference.reward import hardware
from inference.reward.packing import Pack, batches
from training.errors import TrainingError
from training.finetuning.classifier import Classifier
from training.finetuning.lessons import Lesson, tokens_in
from training.finetuning.loss import summed_loss, targets_of
from training.finetuning.team import Team

_SPIKE = 4.0


class Learner:
    """Gradients are summed over the processes once an update, and not during the backward pass
    as DistributedDataParallel would, so that one process can run out of memory and start again
    without the others knowing."""

    def __init__(self, classifier: Classifier, team: Team) -> None:
        self._classifier, self._team = classifier, team
        weights = list(classifier.trainable.values())
        head = set(classifier.head.parameters())
        groups = [
            {"params": [each for each in weights if each not in head], "pace": 1},
            {"params": list(classifier.head.parameters()), "pace": classifier.head_pace},
        ]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        self._usual_norm = torch.zeros((), device=team.device)
        # All that lasts is allocated now, so that only a batch can run out of memory later.
        sizes = [each.numel() for each in weights]
        self._gradient = torch.zeros(sum(sizes), device=team.device)
        for each, part in zip(weights, torch.split(self._gradient, sizes), strict=True):
            each.grad = part.view_as(each)
            self._optimiser.state[each] = {
                "step": torch.zeros((), device=team.device),
                "exp_avg": torch.zeros_like(each),
                "exp_avg_sq": torch.zeros_like(each),
            }
        # A trace with more tokens than this goes alone, with gradient checkpointing.
        self.fitting_tokens = hardware.spare_bytes(team.device) // _bytes_a_token(classifier)

    @property
    def state(self) -> dict[str, Tensor]:
        """Every tensor that an update changes, by name."""
        state = {"usual_norm": self._usual_norm}
        for name, weights in self._classifier.trainable.items():
            state[name] = weights.detach()
            state |= {f"{name}/{key}": each for key, each in self._optimiser.state[weights].items()}
        return state

    def update(self, lessons: Sequence[Lesson], divisor: float, learning_rate: float) -> float:
        """Descend the summed loss ÷ `divisor`, and return the summed loss."""
        own = [lessons[index] for index in self._team.share(lessons)]
        while (loss := self._accumulate(own, divisor)) is None:
            hardware.release_memory()
        self._team.add_up(self._gradient)
        self._team.add_up(loss)
        self._clip()
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate * group["pace"]
        self._optimiser.step()
        if not (loss + self._usual_norm).isfinite():
            raise TrainingError("The loss is no longer a number. Try a lower learning rate.")
        return loss.item()

    def _clip(self) -> None:
        """Clip spikes only. A fixed limit would clip every update, and undo the labels' weights."""
        norm = torch.linalg.vector_norm(self._gradient) + 1e-12
        usual = self._usual_norm.where(self._usual_norm > 0, norm)
        allowed = norm.minimum(_SPIKE * usual)
        self._gradient.mul_(allowed / norm)
        self._usual_norm.copy_(usual.lerp(allowed, 0.1))

    def _accumulate(self, lessons: list[Lesson], divisor: float) -> Tensor | None:
        """Return None after running out of memory, which can leave half a gradient behind."""
        self._gradient.zero_()
        loss = torch.zeros((), device=self._team.device)
        lengths = [len(lesson.encoded) for lesson in lessons]
        tokens = min(self.fitting_tokens, self._classifier.backbone.batch_tokens)
        for indexes in batches(lengths, range(len(lessons)), tokens):
            batch = [lessons[index] for index in indexes]
            self._classifier.recomputes = tokens_in(batch) > self.fitting_tokens
            try:
                loss += self._backward(batch, divisor)
            except (RuntimeError, MemoryError) as error:
                if self._classifier.recomputes or not hardware.is_out_of_memory(error):
                    raise
                self.fitting_tokens = tokens_in(batch) * 2 // 3
                return None
        return loss

    def _backward(self, batch: list[Lesson], divisor: float) -> Tensor:
        targets = self._classifier.backbone.tensor(targets_of(batch).astype(np.float32))
        logits = self._classifier.logits(Pack.of([lesson.encoded for lesson in batch]))
        loss = summed_loss(logits, targets)
        torch.autograd.backward(loss / divisor)
        return loss.detach()


def _bytes_a_token(classifier: Classifier) -> int:
    """A generous guess at the activations that the backward pass needs."""
    backbone = classifier.backbone
    inner = getattr(backbone.config, "intermediate_size", None) or 4 * backbone.width
    numbers = len(backbone.layers) * (16 * backbone.width + 5 * inner)
    return numbers * classifier.precision.itemsize

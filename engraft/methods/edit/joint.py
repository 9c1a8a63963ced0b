"""Trains many subjects' targets together, so that each gains from the others' gradients.

Much of a target is the same for every subject. A subject's own gradients find that part slowly, and their mean finds
it fast.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from engraft.methods.edit.config import EditConfig
from engraft.training.placement import Values
from engraft.training.trainer import EntryTrainer
from engraft.training.whitening import Whitening

_FEWEST = 16  # subjects. The mean of fewer would give one subject another's answer
_RATE, _ROUNDS = 1.8, 0.54  # times the settings for a subject alone
_MOMENTUM, _SETTLING = 0.5, 8
_WINDOW = 40  # steps, of any subjects, that the mean is over
_DAMPING = 0.1


def joint_config(config: EditConfig, subjects: int) -> EditConfig | None:
    """Return the settings under which so many subjects are trained together, if they are."""
    if subjects < _FEWEST or not config.sharing:
        return None
    return replace(
        config,
        rate=_RATE * config.rate,
        settling=config.settling or _SETTLING,
        max_rounds=math.ceil(_ROUNDS * config.max_rounds),
    )


class JointTrainer(EntryTrainer):
    """Whitens each gradient by all that came before, and adds the mean of the latest steps to each step.

    `subjects` is the number that are still being trained. The sites must be equally wide.
    """

    config: EditConfig

    def __init__(self, start: Values, *others: Any) -> None:
        super().__init__(start, *others, momentum=_MOMENTUM, variance_memory=_MOMENTUM, by_row=True)
        self.subjects, width = 0, next(iter(start.values())).shape[1]
        self._mean, self._whitening = np.zeros((len(start), width), np.float32), Whitening(width, _DAMPING)
        self.optimiser.arrays.update(self._whitening.arrays, mean=self._mean)  # for checkpoints

    def steps(self, gradients: Values, entries: np.ndarray) -> Values:
        if not len(entries):
            return gradients
        stacked = np.stack(list(gradients.values()))
        self._whitening.observe(stacked.reshape(-1, stacked.shape[2]), len(stacked))
        whitened = dict(zip(gradients, stacked @ self._whitening.matrix, strict=True))
        steps = np.stack(list(super().steps(whitened, entries).values()))
        self._mean += min(len(entries) / _WINDOW, 1) * (steps.mean(1) - self._mean)
        if self.subjects >= _FEWEST:
            steps += self.config.sharing * self._mean[:, None]
        return dict(zip(gradients, steps, strict=True))

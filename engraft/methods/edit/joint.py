"""Trains many subjects' targets together, so that each gains from the others' gradients.

Much of a target is the same for every subject. A subject's own gradients find that part slowly, and their mean finds
it fast.
"""

import math
from dataclasses import replace

import numpy as np

from engraft.methods.edit.config import EditConfig
from engraft.training.optimiser import Adam
from engraft.training.placement import Values
from engraft.training.whitening import Whitening

COMPANY = 16  # subjects. The mean of fewer would give one subject another's answer

_RATE, _ROUNDS, _KL = 1.8, 0.54, 0.8  # times the settings for a subject alone
_MOMENTUM, _SETTLING = 0.5, 8
_WINDOW = 40  # steps, of any subjects, that the mean is over
_DAMPING = 0.1


def joint_config(config: EditConfig, subjects: int) -> EditConfig | None:
    """Return the settings under which so many subjects are trained together, if they are."""
    if subjects < COMPANY or not config.sharing:
        return None
    return replace(
        config,
        rate=_RATE * config.rate,
        settling=config.settling or _SETTLING,
        kl_weight=_KL * config.kl_weight,
        max_rounds=math.ceil(_ROUNDS * config.max_rounds),
    )


class JointSteps:
    """Whitens each gradient by all that came before, and adds the mean of the latest steps to each step.

    `company` is the number of subjects that are still being trained. The sites must be equally wide.
    """

    def __init__(self, optimiser: Adam, sharing: float) -> None:
        optimiser.momentum, optimiser.variance_memory, optimiser.by_row = _MOMENTUM, _MOMENTUM, True
        self._optimiser, self._sharing, self.company = optimiser, sharing, 0
        sites, width = len(optimiser.weights), next(iter(optimiser.weights.values())).shape[1]
        self._mean, self._whitening = np.zeros((sites, width), np.float32), Whitening(width, _DAMPING)
        optimiser.arrays.update(self._whitening.arrays, mean=self._mean)  # for checkpoints

    def __call__(self, gradients: Values, rows: np.ndarray) -> Values:
        if not len(rows):
            return gradients
        stacked = np.stack(list(gradients.values()))
        self._whitening.observe(stacked.reshape(-1, stacked.shape[2]), len(stacked))
        whitened = dict(zip(gradients, stacked @ self._whitening.matrix, strict=True))
        steps = np.stack(list(self._optimiser.directions(whitened, rows).values()))
        self._mean += min(len(rows) / _WINDOW, 1) * (steps.mean(1) - self._mean)
        if self.company >= COMPANY:
            steps += self._sharing * self._mean[:, None]
        return dict(zip(gradients, steps, strict=True))

"""Trains many subjects' targets together, so that each gains from the others' gradients.

Much of a target is the same for every subject. A subject's own gradients find that part slowly, and their mean finds
it fast. Their covariance shows the directions in which any change is felt, where steps should be short.
"""

import math
from dataclasses import replace

import numpy as np

from engraft.methods.edit.config import EditConfig
from engraft.training.optimiser import Adam
from engraft.training.placement import Values

COMPANY = 16  # subjects. The mean of fewer would give one subject another's answer

_RATE, _ROUNDS, _KL = 1.8, 0.54, 0.8  # times the settings for a subject alone
_MOMENTUM, _SETTLING = 0.5, 8
_WINDOW = 40  # steps, of any subjects, that the mean is over
_DAMPING, _PRIOR = 0.1, 100  # of the covariance: its floor, and how many gradients the identity weighs as
_REFRESH = 1.3  # its inverse is taken again when the gradients have grown by this factor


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
        self._scatter, self._whitening = np.zeros((width, width), np.float32), np.eye(width, dtype=np.float32)
        self._mean, self._seen = np.zeros((sites, width), np.float32), np.zeros(2)  # now, and when last inverted
        saved = optimiser.arrays  # in checkpoints
        saved.update(scatter=self._scatter, whitening=self._whitening, mean=self._mean, seen=self._seen)

    def __call__(self, gradients: Values, rows: np.ndarray) -> Values:
        if not len(rows):
            return gradients
        stacked = np.stack(list(gradients.values()))
        if np.isfinite(stacked).all():  # or else the optimiser refuses them
            self._observe(stacked)
        whitened = dict(zip(gradients, stacked @ self._whitening, strict=True))
        steps = np.stack(list(self._optimiser.directions(whitened, rows).values()))
        self._mean += min(len(rows) / _WINDOW, 1) * (steps.mean(1) - self._mean)
        if self.company >= COMPANY:
            steps += self._sharing * self._mean[:, None]
        return dict(zip(gradients, steps, strict=True))

    def _observe(self, gradients: np.ndarray) -> None:
        """Add these gradients [sites, subjects, width] to the covariance, all at one size."""
        sites, subjects, width = gradients.shape
        level = gradients.reshape(-1, width)
        level = level / (np.sqrt(np.square(level).mean(1, keepdims=True)) + np.float32(1e-20))
        self._scatter += level.T @ level / sites
        self._seen[0] += subjects
        if (seen := self._seen[0]) > _REFRESH * self._seen[1]:
            self._seen[1] = seen
            self._whitening[:] = np.linalg.inv((self._scatter + (_DAMPING * seen + _PRIOR) * np.eye(width)) / seen)

"""Whitens gradients by all that came before, so that steps are short in directions where any change is felt."""

import numpy as np

_PRIOR = 100  # gradients, as which the identity weighs
_REFRESH = 1.3  # the inverse is taken again when the gradients have grown by this factor


class Whitening:
    """Multiply a gradient by `matrix`. `damping` is the covariance's floor, and `arrays` is all of the state."""

    def __init__(self, width: int, damping: float) -> None:
        self._scatter, self.matrix = np.zeros((width, width), np.float32), np.eye(width, dtype=np.float32)
        self._seen, self._damping = np.zeros(2), damping  # now, and when last inverted
        self.arrays: dict[str, np.ndarray] = {"scatter": self._scatter, "whitening": self.matrix, "seen": self._seen}

    def observe(self, gradients: np.ndarray, each: int = 1) -> None:
        """Add gradients [count, width], all at one size. So many as `each` count as one."""
        if not np.isfinite(gradients).all():  # the optimiser will refuse them
            return
        level = gradients / (np.sqrt(np.square(gradients).mean(1, keepdims=True)) + np.float32(1e-20))
        self._scatter += level.T @ level / each
        self._seen[0] += len(gradients) / each
        if (seen := self._seen[0]) > _REFRESH * self._seen[1]:
            self._seen[1], floor = seen, (self._damping * seen + _PRIOR) * np.eye(len(self.matrix))
            self.matrix[:] = np.linalg.inv((self._scatter + floor) / seen)

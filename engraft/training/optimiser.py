"""The optimiser: AdamW (arXiv:1711.05101) on NumPy arrays, for whole arrays or for some of their rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engraft.errors import EngineError

Weights = dict[str, np.ndarray]
Rows = np.ndarray | slice

_ALL = slice(None)


@dataclass
class Adam:
    """Changes `weights` in place. Each row counts its own steps, so one that is seldom read still gets full ones.

    With `averaging`, `averaged` is that moving average of the weights. With `orthogonal`, matrices take Muon's
    steps, which are as large in every direction. After `settling` steps, a row's rate falls with their root.
    With `by_row`, a row's numbers share one variance, so that its step keeps its gradient's direction.
    """

    weights: Weights
    momentum: float = 0.9
    epsilon: float = 1e-9
    decay: float = 0.0
    averaging: float = 0.0
    orthogonal: bool = False
    settling: int = 0
    variance_memory: float = 0.98
    by_row: bool = False
    largest: float = np.inf  # that a weight may be

    def __post_init__(self) -> None:
        named = self.weights.items()
        self.averaged = {name: array.copy() for name, array in named} if self.averaging else self.weights
        self._mean, self._square = ({name: np.zeros_like(array) for name, array in named} for _ in range(2))
        self._steps = {name: np.zeros((len(array), *[1] * (array.ndim - 1)), np.float32) for name, array in named}
        kinds = enumerate((self.weights, self.averaged, self._mean, self._square, self._steps))
        self.arrays = {f"{kind} {name}": array for kind, arrays in kinds for name, array in arrays.items()}

    def step(self, gradients: Weights, rate: float | Mapping[str, float], rows: Rows = _ALL) -> None:
        """Take one step. `gradients` are those of `rows` alone, and `rate` may be given by the weights' names."""
        self.move(self.directions(gradients, rows), rate, rows)

    def directions(self, gradients: Weights, rows: Rows = _ALL) -> Weights:
        """Update the moments, and return a step of about unit size. Raises EngineError if a gradient is not finite."""
        directions, momentum, memory = {}, self.momentum, self.variance_memory
        for name, gradient in gradients.items():
            if not np.isfinite(gradient).all():
                raise EngineError(
                    "The gradient is not finite. Check that the model answers sensibly. On a GPU, try --gpu-layers 0, "
                    "or for Vulkan set GGML_VK_DISABLE_COOPMAT=1."
                )
            steps = self._steps[name][rows] = self._steps[name][rows] + 1
            mean = self._mean[name][rows] = momentum * self._mean[name][rows] + (1 - momentum) * gradient
            squared = np.square(gradient).mean(-1, keepdims=True) if self.by_row else gradient**2
            square = self._square[name][rows] = memory * self._square[name][rows] + (1 - memory) * squared
            directions[name] = mean / (1 - momentum**steps) / (np.sqrt(square / (1 - memory**steps)) + self.epsilon)
            if self.orthogonal and gradient.ndim == 2 and min(gradient.shape) > 1:
                ahead = momentum * mean + (1 - momentum) * gradient
                directions[name] = 0.2 * max(gradient.shape) ** 0.5 * _orthogonalised(ahead)
        return directions

    def move(self, directions: Weights, rate: float | Mapping[str, float], rows: Rows = _ALL) -> None:
        """Move the weights against these directions, with decay."""
        for name, direction in directions.items():
            values, steps = self.weights[name][rows], self._steps[name][rows]
            pace = (1 + steps / self.settling) ** -0.5 if self.settling else 1
            values -= (rate[name] if isinstance(rate, Mapping) else rate) * pace * (direction + self.decay * values)
            self.weights[name][rows] = values.clip(-self.largest, self.largest, out=values)
            if self.averaging:  # its memory grows with a row's age, so that one seldom read is not held at zero
                memory = np.minimum(self.averaging, steps / (steps + 5))
                self.averaged[name][rows] = memory * self.averaged[name][rows] + (1 - memory) * values


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """Bring all of a matrix's singular values near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return np.asarray(x)

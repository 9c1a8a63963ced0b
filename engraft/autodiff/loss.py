"""The loss: at each output, a weighted KL divergence from a wanted distribution to the model's.

A wanted distribution names a few tokens and lumps the others together. With all its mass on one token, the
divergence is the cross-entropy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from engraft.autodiff.kernels import weighted
from engraft.llama.batch import Batch
from engraft.llama.tensor import Tensor

NAMED = 256  # tokens in a wanted distribution
_LEAST = 1e-6  # the smallest lumped probability that F32 can tell from nothing


@dataclass(frozen=True)
class Targets:
    """`tokens` and `probabilities` are [outputs, NAMED], with no token twice in a row; `weights` is [outputs]."""

    tokens: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray

    @classmethod
    def certain(
        cls, labels: Sequence[int] | np.ndarray, weights: Sequence[float] | np.ndarray, vocabulary: int
    ) -> Self:
        """Each output should give its label, which is the first token named."""
        tokens = (np.asarray(labels, np.int32)[:, None] + np.arange(NAMED, dtype=np.int32)) % vocabulary
        probabilities = np.zeros(tokens.shape, np.float32)
        probabilities[:, 0] = 1
        return cls(tokens, probabilities, np.asarray(weights, np.float32))

    @classmethod
    def like(cls, logits: np.ndarray, weights: np.ndarray) -> Self:
        """Each output should give the distribution of these logits [outputs, vocabulary]."""
        tokens = np.argpartition(logits, -NAMED, axis=1)[:, -NAMED:].astype(np.int32)
        return cls(tokens, np.take_along_axis(softmax(logits, 1), tokens, 1), np.asarray(weights, np.float32))

    @classmethod
    def of_batch(cls, lines: Sequence[Self], batch: Batch, vocabulary: int) -> Self:
        """Lay the targets of a batch's first lines out as its outputs. Any other output gets no weight."""
        whole = cls.certain(nothing := np.zeros(len(batch.outputs)), nothing, vocabulary)
        for own, rows in zip(lines, batch.rows, strict=False):
            whole.tokens[rows], whole.probabilities[rows] = own.tokens, own.probabilities
            whole.weights[rows] = own.weights
        return whole

    def losses(self, given: np.ndarray) -> np.ndarray:
        """Each output's weighted loss, from the probabilities [outputs, NAMED] that the model gave the named tokens."""
        wanted, given = (np.column_stack([p, np.maximum(1 - p.sum(1), 0)]) for p in (self.probabilities, given))
        given[:, -1] = np.maximum(given[:, -1], _LEAST)
        ratios = np.log(np.maximum(wanted, 1e-30)) - np.log(np.maximum(given, 1e-30))
        return self.weights * (wanted * ratios).sum(1)


def loss_gradient(logits: Tensor, tokens: Tensor, wanted: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The loss's gradient at the logits [vocabulary, outputs], and the named tokens' probabilities [NAMED, outputs].

    For a named token the gradient is given - wanted. The lump's is shared among its tokens by their probabilities.
    """
    vocabulary, outputs = logits.shape[:2]
    everything = logits.apply("soft_max")
    given = everything.reshape(1, vocabulary, outputs).apply("get_rows", tokens).reshape(NAMED, outputs)
    wanted_lump = (1.0 - wanted.apply("sum_rows")).apply("clamp", 0.0, 1.0)
    given_lump = (1.0 - given.apply("sum_rows")).apply("clamp", _LEAST, 1.0)
    lumped = weighted(everything, (1.0 - wanted_lump / given_lump) * weights).reshape(1, vocabulary, outputs)
    named = ((given - wanted) * weights).reshape(1, NAMED, outputs)
    return lumped.apply("set_rows", named, tokens).reshape(vocabulary, outputs), given

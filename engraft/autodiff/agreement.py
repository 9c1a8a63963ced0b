"""Compares what a model's devices compute with what the CPU does, on the model's own weights.

A device rounds activations to 8 or 16 bits, and how much that matters depends on the model. So the CPU runs twice,
once with ggml's own 8-bit products, and a device may stray a few times as far as that run does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Batch, Line
from engraft.llama.context import Context
from engraft.llama.info import ModelInfo
from engraft.llama.model import Model
from engraft.routing.choices import Choices

_TEXT = (
    "The ferry leaves the northern pier at seven, and in winter it often waits for the fog to lift. Her brother, who "
    "repairs clocks in the old town, has never once been on time for it. A kettle boils sooner on a mountain than by "
    "the sea, because the air is thinner there. Mix the flour with cold butter, add two eggs, and let the dough rest "
    "for an hour. The committee met on Tuesday and agreed that the library should stay open until nine."
)
_LINES, _LENGTH = 4, 24
_LEAST, _TIMES_ROUNDING, _MOST = 0.02, 4, 0.5


@dataclass(frozen=True)
class Agreement:
    """Relative `errors` against the CPU and their `limits`, for the logits in training, those served and the gradient.

    An error is None where a device gave a NaN or an infinity.
    """

    errors: dict[str, float | None]
    limits: dict[str, float]

    @property
    def faults(self) -> list[str]:
        """A phrase for each error that is past its limit."""
        return [
            f"{name}: not finite" if error is None else f"{name}: off by {error:.2g}, where {limit:.2g} is allowed"
            for (name, error), limit in zip(self.errors.items(), self.limits.values(), strict=True)
            if error is None or error > limit
        ]

    @property
    def agrees(self) -> bool:
        return not self.faults


@dataclass(frozen=True)
class _Run:
    batch: Batch
    logits: np.ndarray
    gradient: np.ndarray
    routing: Choices


def compare_with_cpu(model: Model, info: ModelInfo, sites: Sequence[str], threads: int | None = None) -> Agreement:
    """Run one batch on `model`, which was loaded as trainable, and on the same file with no device.

    If `model` has no device either, this compares engraft's CPU kernels with ggml's.
    """
    tokens = np.resize(model.tokenise(_TEXT), (_LINES, _LENGTH + 1))
    with Model(info.path, trainable=True) as plain:
        exact = _run(plain, info, sites, tokens, threads, None)
        rounded = _run(plain, info, sites, tokens, threads, exact.routing, stock=True)
    tested = _run(model, info, sites, tokens, threads, exact.routing) if model.gpu_layers else rounded
    with Context(model, cells=256, sequences=_LINES + 1, threads=threads) as context:
        served = context.decode(exact.batch)
    errors = {
        "logits": _typical_error(tested.logits, exact.logits),
        "served_logits": _typical_error(served, exact.logits),
        "gradient": _high_error(tested.gradient, exact.gradient),
    }
    rounding = *[_typical_error(rounded.logits, exact.logits)] * 2, _high_error(rounded.gradient, exact.gradient)
    limits = {name: min(_LEAST + _TIMES_ROUNDING * own, _MOST) for name, own in zip(errors, rounding, strict=True)}
    return Agreement({name: error if math.isfinite(error) else None for name, error in errors.items()}, limits)


def _run(
    model: Model,
    info: ModelInfo,
    sites: Sequence[str],
    tokens: np.ndarray,
    threads: int | None,
    pinned: Choices | None,
    *,
    stock: bool = False,
) -> _Run:
    """The gradient's routing is pinned, since one expert that flips on a near tie would change it altogether."""
    outputs = range(_LENGTH // 2, _LENGTH)
    lines = [Line((*model.start_tokens, *row.tolist())[:_LENGTH], tuple(outputs)) for row in tokens]
    with Differentiator(model, info.architecture, sites, threads=threads, stock=stock, recompute=True) as engine:
        ((members, batch),) = engine.batches(lines)
        own = [Targets.certain(tokens[i, -len(outputs) :], np.ones(len(outputs)), info.vocabulary) for i in members]
        forward = engine.forward(batch, {})
        step = engine.step(batch, {}, Targets.of_batch(own, batch, info.vocabulary), pinned or forward.routing)
    return _Run(batch, forward.logits, np.hstack(list(step.gradients.values())), forward.routing)


def _error(found: np.ndarray, wanted: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def _high_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The error that nine cells in ten stay under. A table's gate is a square root, so at a rare cell, where that is
    close to 0, the slightest rounding changes the gradient by half."""
    errors = [_error(a, b) for a, b in zip(found, wanted, strict=True) if b.any()]
    return float(np.quantile(errors, 0.9)) if np.isfinite(found).all() else math.nan


def _typical_error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The median over the outputs, which a few flipped experts do not move. Logits count only up to a shift."""
    with np.errstate(all="ignore"):
        return float(np.median([_error(a - a.mean(), b - b.mean()) for a, b in zip(found, wanted, strict=True)]))

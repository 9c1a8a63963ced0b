"""Fits gates to recorded moments, by logistic regression. The model is not run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
import scipy.sparse
from threadpoolctl import ThreadpoolController

from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.features import CueSpace, Whitening
from engraft.overlay.gated import Gate

_BLAS = ThreadpoolController()  # NumPy and SciPy each have a pool, and the two spin against each other
_ITERATIONS = 60
_MAIN_AXES = 256
_BIAS_SCALE = 3.0  # which makes the biases about as easy to move as the weights


@dataclass(frozen=True)
class Examples:
    """`streams` is whitened [examples, numbers]. `allowed` is [examples, gates + 1]: which gates may win each, the
    last column standing for none."""

    streams: np.ndarray
    cues: Sequence[Sequence[int]]
    allowed: np.ndarray
    weights: np.ndarray


def fit_gates(examples: Examples, whitening: Whitening, space: CueSpace, config: GatedConfig, cues: int) -> list[Gate]:
    """Return gates that compete by a softmax in which none has the logit 0. Each keeps its `cues` weightiest tokens."""
    bags = space.bags(examples.cues)
    spread = space.spread[:, np.unique(bags.indices)]
    basis = _basis(examples, whitening.axes)
    reduced = replace(examples, streams=examples.streams @ basis)
    with _BLAS.limit(limits=1):
        of_streams, of_cues, biases = _regression(reduced, bags @ spread, config.penalty)
    keys = whitening.keys((basis @ of_streams).T).astype(np.float16)
    gates = []
    for key, weights, bias in zip(
        keys, (spread @ of_cues).T, biases - keys.astype(np.float32) @ whitening.mean, strict=True
    ):
        # A common token matters even with a small weight, since it is so often there.
        kept = np.sort(np.argsort(-np.abs(weights) * (1 + space.counts) ** 0.25, kind="stable")[:cues])
        rounded = dict(zip(kept.tolist(), weights[kept].astype(np.float16).tolist(), strict=True))
        by_site = dict(zip(config.sites, key.reshape(len(config.sites), -1), strict=True))
        gates.append(Gate(by_site, float(np.float32(bias)), rounded))
    return gates


def logit(gate: Gate, streams: np.ndarray, cues: Sequence[int]) -> float:
    """Return a gate's logit for one moment's streams [sites, width] and cues."""
    of_streams = sum(key.astype(np.float32) @ stream for key, stream in zip(gate.keys.values(), streams, strict=True))
    return float(gate.bias + of_streams + sum(gate.cues.get(token, 0) for token in cues))


def blended(gate: Gate, others: Sequence[Gate], share: float, level: float) -> Gate:
    """Return the gate whose logit is `gate`'s, plus that share of what the mean of the `others` has above `level`."""
    parts = [(gate, 1.0), *((other, share / len(others)) for other in others)]
    keys = {site: sum(part.keys[site].astype(np.float32) * weight for part, weight in parts) for site in gate.keys}
    cues = defaultdict[int, float](float)
    for part, weight in parts:
        for token, own in part.cues.items():
            cues[token] += weight * own
    bias = sum(part.bias * weight for part, weight in parts) - share * level * bool(others)
    rounded = {token: float(np.float16(cues[token])) for token in sorted(cues)}
    return Gate({site: np.asarray(key, np.float16) for site, key in keys.items()}, float(np.float32(bias)), rounded)


def _basis(examples: Examples, axes: np.ndarray) -> np.ndarray:
    """Keys are sought among the streams' main axes and the examples that want a gate, which is far quicker."""
    main, wanting = axes[:, -_MAIN_AXES:], examples.streams[examples.allowed[:, :-1].any(1)]
    rest = wanting - wanting @ main @ main.T
    squares, mixes = np.linalg.eigh(rest @ rest.T)
    return np.hstack([main, rest.T @ (mixes[:, squares > 1e-3] / np.sqrt(squares[squares > 1e-3]))])


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's probabilities, and the logarithm of its sum of exponentials, from one pass."""
    top = logits.max(1, keepdims=True)
    sums = (raised := np.exp(logits - top)).sum(1, keepdims=True)
    return raised / sums, (top + np.log(sums))[:, 0]


def _regression(examples: Examples, cued: scipy.sparse.csr_array, penalty: float) -> list[np.ndarray]:
    streams, gates = examples.streams, examples.allowed.shape[1] - 1
    cuts, barred = np.cumsum([streams.shape[1], cued.shape[1]]), np.where(examples.allowed, 0, -np.inf)

    def parts(flat: np.ndarray) -> list[np.ndarray]:
        of_streams, of_cues, biases = np.split(flat.reshape(-1, gates).astype(np.float32), cuts)
        return [of_streams, of_cues, _BIAS_SCALE * biases[0]]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        of_streams, of_cues, biases = parts(flat)
        logits = np.pad(streams @ of_streams + cued @ of_cues + biases, ((0, 0), (0, 1)))
        (given, total), (wanted, allowed) = _softmax(logits), _softmax(logits + barred)
        errors = (examples.weights[:, None] * (given - wanted))[:, :-1].astype(np.float32)
        gradient = np.vstack([(errors.T @ streams).T, cued.T @ errors, _BIAS_SCALE * errors.sum(0)]).ravel()
        penalised = flat[:-gates]
        cost = examples.weights @ (total - allowed) + penalty / 2 * penalised @ penalised
        return cost, gradient + np.pad(penalty * penalised, (0, gates))

    start, options = np.zeros((cuts[-1] + 1) * gates), {"maxiter": _ITERATIONS, "maxcor": 4, "ftol": 1e-4}
    return parts(scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)

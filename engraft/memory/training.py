"""Trains a reader: first the pointer, then the gates through the frozen model."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.memory.candidates import NO_ANSWER, candidates
from engraft.memory.cases import Asked, blur, draw_case, recalled
from engraft.memory.features import COUNTS, pairs
from engraft.memory.gates import Gates, Reply
from engraft.memory.lexicon import Lexicon
from engraft.memory.pointer import Pointer, Weights
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.training import require_finite
from engraft.progress import Progress, Update
from engraft.runtime.batch import Line
from engraft.runtime.chat import Prompter

CASES_IN_A_ROUND = 384

_BATCH, _GATE_BATCH, _TRIED = 24, 8, 200
_POINTER_RATE, _DECAY, _GATE_RATE = 3.5e-3, 0.1, 0.01


class _Optimiser:
    """Adam, but for `orthogonal` matrices Muon, whose steps are as large in every direction."""

    def __init__(self, weights: Weights, *, orthogonal: bool) -> None:
        self._weights, self._orthogonal = weights, orthogonal
        self._mean, self._square = ({name: np.zeros_like(w) for name, w in weights.items()} for _ in range(2))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        kinds = {"weights": self._weights, "mean": self._mean, "square": self._square}
        return {f"{prefix} {kind} {name}": array for kind, arrays in kinds.items() for name, array in arrays.items()}

    def step(self, gradients: Weights, count: int, rate: Callable[[str], float], decay: float = 0) -> None:
        """`count` steps have been taken once this one is."""
        for name, gradient in require_finite(gradients).items():
            mean, square, weights = self._mean[name], self._square[name], self._weights[name]
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            direction = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.98**count)) + 1e-9)
            if self._orthogonal and min(weights.shape) > 1:
                direction = 0.2 * max(weights.shape) ** 0.5 * _orthogonalised(0.9 * mean + 0.1 * gradient)
            weights -= rate(name) * (direction + decay * weights)


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """Newton-Schulz steps bring all of its singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return np.asarray(x)


def site_size(lexicon: Lexicon, differentiator: Differentiator) -> float:
    tokens = tuple(Prompter(lexicon.model).tokens(NO_ANSWER, "What is my name?"))
    ((_, batch),) = differentiator.batches([Line(tokens, (len(tokens) - 1,))])
    (stream,) = differentiator.forward(batch, {}).streams.values()
    return float(np.median(np.abs(stream[batch.cells[0]]).mean(1)))


@dataclass
class Training:
    """A step's randomness comes from the seed and its number alone, so that training can go on from any."""

    pointer: Pointer
    gates: Gates
    asked: Sequence[Asked]
    seed: int
    checkpoint: Checkpoint
    progress: Progress

    def run(self, rounds: int, gate_steps: int) -> None:
        of_pointer = _Optimiser(self.pointer.weights, orthogonal=True)
        of_gates = _Optimiser(self.gates.weights, orthogonal=False)
        arrays = of_pointer.arrays("pointer") | of_gates.arrays("gates")
        right = 0.0
        for step in range((self.checkpoint.resume(arrays) or {}).get("step", 0), rounds + gate_steps):
            if self.checkpoint.due:
                self.checkpoint.save(arrays, {"step": step})
            if step < rounds:
                self.progress(Update("Training the pointer", step, rounds, f"{right:.0%} right" if right else ""))
                right = self._round(step, rounds, of_pointer)
            else:
                self.progress(Update("Training the gates", step - rounds, gate_steps))
                self._gate_step(step - rounds, gate_steps, of_gates)

    def try_on(self, unseen: Sequence[Asked]) -> tuple[float, float]:
        """How often the pointer is right on these, and the chance of copying that explains their replies best."""
        rng = random.Random(self.seed)
        tried = [self._reply(asked, rng) for asked in rng.sample(unseen, min(_TRIED, len(unseen)))]
        replies = [reply for reply, _ in tried]
        modelled, shares = np.concatenate(self.gates.probabilities(replies)), np.hstack([r.shares for r in replies])
        chances = np.linspace(0.05, 0.95, 19)[:, None]
        fit = np.log(chances * shares + (1 - chances) * modelled + 1e-12).sum(1)
        return float(np.mean([right for _, right in tried])), round(float(chances[fit.argmax(), 0]), 2)

    def _round(self, number: int, rounds: int, optimiser: _Optimiser) -> float:
        rng, noise = random.Random(f"{self.seed} {number}"), np.random.default_rng([self.seed, number])
        cases = [draw_case(asked, rng) for asked in rng.choices(self.asked, k=CASES_IN_A_ROUND)]
        cases.sort(key=lambda case: max(len(pair.features) for pair in case.pairs))  # a batch is padded to its longest
        batches, right = [cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH)], []
        for step, batch in enumerate(rng.sample(batches, len(batches)), number * len(batches) + 1):
            blur([pair for case in batch for pair in case.pairs], COUNTS, noise)
            gradients, probabilities = self.pointer.gradients(batch)
            rate = _POINTER_RATE * _schedule(step, rounds * len(batches))
            optimiser.step(gradients, step, lambda name, rate=rate: rate * (3 if name == "in" else 1), _DECAY)  # type: ignore[misc]
            right += list(probabilities > 0.5)
        return float(np.mean(right))

    def _gate_step(self, number: int, steps: int, optimiser: _Optimiser) -> None:
        rng = random.Random(f"{self.seed} gates {number}")
        replies = [self._reply(asked, rng)[0] for asked in rng.choices(self.asked, k=_GATE_BATCH)]
        rate = _GATE_RATE * _schedule(number + 1, steps)
        optimiser.step(
            self.gates.gradients(replies), number + 1, lambda name: rate * (1 if name in ("up", "down") else 10)
        )

    def _reply(self, asked: Asked, rng: random.Random) -> tuple[Reply, bool]:
        """The right reply under the pointer's counts, and whether it is the pointer's first choice."""
        items, answers = recalled(asked, rng)
        counted = candidates(self.pointer.point(pairs(asked.question, items)), items)
        text = asked.text if answers and asked.text else NO_ANSWER
        return self.gates.replies(asked.question.text, counted, [text])[0], counted[0].text == text


def _schedule(step: int, steps: int) -> float:
    return min(step / (0.03 * steps), 1) * (1 + math.cos(math.pi * step / (steps + 1))) / 2

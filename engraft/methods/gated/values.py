"""Trains the values: for each token, a vector at the last site that leads the model to it from any text."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engraft.augment.bank import wordings
from engraft.autodiff.gradient import BATCH_CELLS, Differentiator
from engraft.autodiff.loss import Targets
from engraft.loading.session import Session
from engraft.methods.gated.config import GatedConfig
from engraft.progress import Update
from engraft.runtime.batch import Line
from engraft.runtime.chat import Prompter
from engraft.training.loop import Position, Task, train
from engraft.training.optimiser import Adam

_TEXTS, _TEXT_LENGTH = 8, BATCH_CELLS // 8
_ENOUGH_LOSS, _ENOUGH_EPOCHS = 0.01, 12  # a token is done after that many epochs running under that loss
_STRENGTHS = 0.6, 1.8  # at which values are trained, so that 1 is safe in texts that training did not meet
_IN_USE = 0.6  # of the cells: later ones attend to those too, and in use most earlier cells have no value


class _ValueTask(Task[np.ndarray]):
    """Cells of one batch of ordinary text each get some token's value, and must then give that token."""

    def __init__(self, tokens: Sequence[int], differentiator: Differentiator, config: GatedConfig) -> None:
        self._tokens, self._differentiator, self._rate = np.array(tokens), differentiator, config.rate
        prompter, (self._site,) = Prompter(differentiator.model), differentiator.sites
        texts = [prompter.tokens(text.format(s="Ada"))[:_TEXT_LENGTH] for text in wordings()["replies"][:_TEXTS]]
        _, self._batch = next(differentiator.batches([Line(tuple(text), tuple(range(1, len(text)))) for text in texts]))
        self._stream = differentiator.streams(self._batch)[self._site]
        self._rows = np.concatenate(self._batch.rows)
        self._sizes = np.sqrt(np.square(self._stream).mean(1, keepdims=True))
        self.optimiser = Adam({"values": np.zeros((len(tokens), self._stream.shape[1]), np.float32)}, 0.8, 1e-20)
        super().__init__(config.max_epochs, self.optimiser.arrays, {"passed": [0] * len(tokens)})

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[np.ndarray]:
        waiting = rng.permutation(np.flatnonzero(np.array(self.state["passed"]) < _ENOUGH_EPOCHS))
        size = math.ceil(_IN_USE * len(self._rows))
        return list(np.resize(waiting, (-(-len(waiting) // size), size)))

    def step(self, batch: np.ndarray, at: Position, rng: np.random.Generator) -> None:
        rows = rng.choice(self._rows, len(batch), replace=False)
        cells, deltas = np.array(self._batch.outputs)[rows], np.zeros_like(self._stream)
        sizes = self._sizes[cells] * rng.uniform(*_STRENGTHS, (len(cells), 1)).astype(np.float32)
        deltas[cells] = sizes * self.optimiser.weights["values"][batch]
        labels, weights = np.zeros((2, len(self._batch.outputs)), np.int32)
        labels[rows], weights[rows] = self._tokens[batch], 1
        targets = Targets.certain(labels, weights, self._differentiator.model.vocabulary_size)
        step = self._differentiator.step(self._batch, {self._site: deltas}, targets, first_stream=self._stream)

        touched, among = np.unique(batch, return_inverse=True)
        gradient, worst = np.zeros((len(touched), deltas.shape[1]), np.float32), np.zeros(len(touched))
        np.add.at(gradient, among, sizes * step.gradients[self._site][cells])
        np.maximum.at(worst, among, step.losses[rows])
        self.optimiser.step({"values": gradient}, self._rate, touched)
        for row, loss in zip(touched.tolist(), worst.tolist(), strict=True):
            self.state["passed"][row] = self.state["passed"][row] + 1 if loss < _ENOUGH_LOSS else 0

    def report(self, at: Position) -> Update:
        return Update("Learning the words", sum(n >= _ENOUGH_EPOCHS for n in self.state["passed"]), len(self._tokens))

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        return bool(min(self.state["passed"]) >= _ENOUGH_EPOCHS)


def train_values(tokens: Sequence[int], session: Session, config: GatedConfig) -> dict[int, np.ndarray]:
    """Return each token's value, in units of the stream's size. No fact can do without, so no time limit holds."""
    if not tokens:
        return {}
    with session.differentiator(config.sites[-1:], BATCH_CELLS) as differentiator:
        task = _ValueTask(tokens, differentiator, config)
        train([task], config.seed, replace(session.resources, deadline=math.inf))
    return dict(zip(tokens, task.optimiser.weights["values"].astype(np.float16), strict=True))

"""Trains the values: for each token, a vector at the last site that leads the model to it from any text."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from engraft.augment.bank import wordings
from engraft.autodiff.gradient import BATCH_CELLS, Differentiator
from engraft.autodiff.loss import Targets
from engraft.loading.session import Session
from engraft.methods.gated.config import GatedConfig
from engraft.overlay.gated import Gated, Key
from engraft.progress import Update
from engraft.runtime.batch import Line
from engraft.runtime.chat import Prompter
from engraft.training.loop import Position, Task, train
from engraft.training.optimiser import Adam

_TEXTS, _TEXT_LENGTH = 8, BATCH_CELLS // 8
_ENOUGH_LOSS, _ENOUGH_TRIES = 0.01, 12  # a token is done after that many tries running under that loss
_MOST_TRIES = 3  # that one step counts for, where few tokens fill its cells
_STRENGTHS = 0.6, 1.8  # at which values are trained, so that 1 is safe in texts that training did not meet
_AS_A_START = 4  # one cell in this many holds the stream from the start of a reply
_AT_ITS_PLACE = 0.3  # of the tries of a word's later piece, where the model may be set on another ending
_PLACES, _BEFORE_A_PLACE = 3, 8  # that are kept of a token, and the tokens read before each
_IN_USE = 0.6  # of the cells: later ones attend to those too, and in use most earlier cells have no value


class _ValueTask(Task[np.ndarray]):
    """Cells of one batch of ordinary text each get some token's value, and must then give that token."""

    def __init__(
        self, tokens: Sequence[int], sayings: Iterable[Key], differentiator: Differentiator, config: GatedConfig
    ) -> None:
        self._tokens, self._differentiator, self._rate = np.array(tokens), differentiator, config.rate
        prompter, (self._site,) = Prompter(differentiator.model), differentiator.sites
        texts = [prompter.tokens(text.format(s="Ada"))[:_TEXT_LENGTH] for text in wordings()["replies"][:_TEXTS]]
        _, self._batch = next(differentiator.batches([Line(tuple(text), tuple(range(1, len(text)))) for text in texts]))
        self._stream = differentiator.streams(self._batch)[self._site]
        self._cells = np.array(self._batch.outputs)[np.concatenate(self._batch.rows)]
        if prompter.can_chat:  # the start of a reply is a place unlike any in those texts, and most entries begin there
            chats = [tuple(prompter.tokens("", question)) for question in wordings()["general"][:_TEXTS]]
            _, batch = next(differentiator.batches([Line(chat, (len(chat) - 1,)) for chat in chats]))
            starts = differentiator.streams(batch)[self._site][[cells[-1] for cells in batch.cells]]
            taken = self._cells[::_AS_A_START]
            self._stream[taken] = np.resize(starts, (len(taken), starts.shape[1]))
        self._places = _streams_inside_words(tokens, sayings, differentiator)
        self.optimiser = Adam({"values": np.zeros((len(tokens), self._stream.shape[1]), np.float32)}, 0.8, 1e-20)
        super().__init__(config.max_epochs, self.optimiser.arrays, {"passed": [0] * len(tokens)})

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[np.ndarray]:
        waiting = rng.permutation(np.flatnonzero(np.array(self.state["passed"]) < _ENOUGH_TRIES))
        size = math.ceil(_IN_USE * len(self._cells))
        return list(np.resize(waiting, (-(-len(waiting) // size), size)))

    def step(self, batch: np.ndarray, at: Position, rng: np.random.Generator) -> None:
        cells, deltas = np.sort(rng.choice(self._cells, len(batch), replace=False)), np.zeros_like(self._stream)
        stream = self._stream.copy()
        for cell, token in zip(cells, self._tokens[batch].tolist(), strict=True):
            if token in self._places and rng.random() < _AT_ITS_PLACE:
                stream[cell] = rng.choice(self._places[token])
        sizes = np.sqrt(np.square(stream[cells]).mean(1, keepdims=True))
        sizes *= rng.uniform(*_STRENGTHS, sizes.shape).astype(np.float32)
        deltas[cells] = sizes * self.optimiser.weights["values"][batch]
        targets = Targets.certain(self._tokens[batch], np.ones(len(batch)), self._differentiator.model.vocabulary_size)
        asked = replace(self._batch, outputs=cells.tolist())
        step = self._differentiator.step(asked, {self._site: deltas}, targets, first_stream=stream)

        touched, among = np.unique(batch, return_inverse=True)
        gradient, worst = np.zeros((len(touched), deltas.shape[1]), np.float32), np.zeros(len(touched))
        np.add.at(gradient, among, sizes * step.gradients[self._site][cells])
        np.maximum.at(worst, among, step.losses)
        self.optimiser.step({"values": gradient}, self._rate, touched)
        tries = np.minimum(np.bincount(among), _MOST_TRIES)
        for row, loss, count in zip(touched.tolist(), worst.tolist(), tries.tolist(), strict=True):
            self.state["passed"][row] = self.state["passed"][row] + count if loss < _ENOUGH_LOSS else 0

    def report(self, at: Position) -> Update:
        return Update("Learning the words", sum(n >= _ENOUGH_TRIES for n in self.state["passed"]), len(self._tokens))

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        return bool(min(self.state["passed"]) >= _ENOUGH_TRIES)


def _streams_inside_words(
    tokens: Iterable[int], sayings: Iterable[Key], differentiator: Differentiator
) -> dict[int, list[np.ndarray]]:
    """For those of the tokens that go on with a word in a saying, the streams just before them."""
    model, (site,) = differentiator.model, differentiator.sites
    inside, start = {token for token in tokens if model.spelling([token])[:1].isalnum()}, tuple(model.tokenise("\n"))
    before = defaultdict[int, dict[int, Key]](dict)
    for saying in sayings:
        for at in range(1, len(saying)):
            if saying[at] in inside and len(before[saying[at]]) < _PLACES:
                before[saying[at]].setdefault(saying[at - 1], start + saying[:at][-_BEFORE_A_PLACE:])
    places = [(token, text) for token, own in before.items() for text in own.values()]
    found = defaultdict[int, list[np.ndarray]](list)
    for members, batch in differentiator.batches([Line(text, (len(text) - 1,)) for _, text in places]):
        ends = differentiator.streams(batch)[site][[cells[-1] for cells in batch.cells]]
        for member, stream in zip(members, ends, strict=True):
            found[places[member][0]].append(stream)
    return dict(found)


def with_values(gated: Gated, sayings: Sequence[Key], session: Session, config: GatedConfig) -> Gated:
    """Return it with a value for each token of the sayings, in units of the stream's size. No time limit holds."""
    if not (lacking := sorted(set().union(*sayings) - gated.values.keys())):
        return gated
    with session.differentiator(config.sites[-1:], BATCH_CELLS) as differentiator:
        task = _ValueTask(lacking, sayings, differentiator, config)
        train([task], config.seed, replace(session.resources, deadline=math.inf))
    trained = zip(lacking, task.optimiser.weights["values"].astype(np.float16), strict=True)
    return replace(gated, values={**gated.values, **dict(trained)})

"""Trains a table layer on text. The frozen model behind it runs in the engine, forwards and backwards."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import log_softmax

from benchmarks.sampling import top_k
from benchmarks.table_model.layer import TableLayer
from engraft.autodiff.gradient import BATCH_CELLS, Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line
from engraft.llama.chat import Prompter
from engraft.llama.context import Context
from engraft.llama.generate import generate
from engraft.llama.info import TABLE_SITE, layer_site
from engraft.llama.model import Model

SITE, WINDOW = layer_site(0), 128
_CHAT_EVERY = 5  # steps
_ROW_RATE, _LAYER_RATE = 0.02, 0.003

Tokens = tuple[int, ...]


def own_chats(model: Model, count: int) -> list[Tokens]:
    """Have the model write both sides of some chats, each of a window's length."""
    prompter, choose = Prompter(model), top_k(40, np.random.default_rng(0))
    empty, filled = prompter.tokens("", ""), prompter.tokens("", "?")
    opening = empty[: next(i for i, (a, b) in enumerate(zip(empty, filled, strict=False)) if a != b)]
    with Context(model, cells=32 * WINDOW, sequences=32) as context:
        asked = generate(context, [opening] * count, [24] * count, choose, share=True)
        prompts = [prompter.tokens("", model.text(question).split("\n")[0]) for question in asked]
        replies = generate(context, prompts, [WINDOW - len(prompt) for prompt in prompts], choose, share=True)
        return [(*p, *r, *prompter.end_of_reply())[:WINDOW] for p, r in zip(prompts, replies, strict=True)]


def train(layer: TableLayer, differentiator: Differentiator, text: Sequence[Tokens], chats: Sequence[Tokens]) -> None:
    """Go once through the windows of `text`. In between, `chats` hold the model to its own predictions."""
    dense = [parameter for parameter in layer.parameters() if parameter is not layer.rows.weight]
    optimisers = torch.optim.SparseAdam([layer.rows.weight], _ROW_RATE), torch.optim.Adam(dense, _LAYER_RATE)
    each, vocabulary = BATCH_CELLS // WINDOW, differentiator.model.vocabulary_size
    steps: list[tuple[Sequence[Tokens], bool]] = []
    for number, first in enumerate(range(0, len(text), each)):
        steps.append((text[first : first + each], False))
        if number % (_CHAT_EVERY - 1) == 0:
            steps.append(([chats[(first + i) % len(chats)] for i in range(each)], True))
    schedules = [torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, len(steps)) for optimiser in optimisers]
    for number, (windows, is_chat) in enumerate(steps):
        lines = [Line(window[:-1], tuple(range(len(window) - 1))) for window in windows]
        ((_, batch),) = differentiator.batches(lines)
        stream = differentiator.streams(batch)[SITE]
        added = torch.zeros(stream.shape)
        labels, weights = np.zeros((2, len(batch.outputs)), np.int32)
        for window, cells, rows in zip(windows, batch.cells, batch.rows, strict=True):
            added[cells] = layer(window[:-1], torch.tensor(stream[cells]))
            labels[rows], weights[rows] = window[1:], 1
        targets = Targets.certain(labels, weights, vocabulary)
        if is_chat:
            targets = Targets.like(differentiator.forward(batch, {}).logits, 2.0 * weights)
        step = differentiator.step(batch, {SITE: added.detach().numpy()}, targets)
        added.backward(torch.tensor(step.gradients[SITE]))
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        if number % 20 == 0:
            print(f"step {number} of {len(steps)}: loss {step.losses.sum() / weights.sum():.2f}", flush=True)


def losses(differentiator: Differentiator, text: Sequence[Tokens]) -> dict[str, float]:
    """Return a finished model's loss a token, with its table and with the gathered rows set to zero."""
    found: dict[str, list[float]] = {"with the table": [], "with the table zeroed": []}
    for members, batch in differentiator.batches([Line(window[:-1], tuple(range(WINDOW))) for window in text]):
        zeroing = {TABLE_SITE: -differentiator.streams(batch)[TABLE_SITE]}
        for own, deltas in zip(found.values(), ({}, zeroing), strict=True):
            chances = log_softmax(differentiator.forward(batch, deltas).logits, 1)
            own += [-chances[rows, text[member][1:]].mean() for member, rows in zip(members, batch.rows, strict=True)]
    return {name: round(float(np.mean(own)), 3) for name, own in found.items()}

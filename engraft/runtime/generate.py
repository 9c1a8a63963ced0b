"""Decoding of many prompts at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.runtime.batch import Batch
from engraft.runtime.context import Context


@dataclass(frozen=True)
class Continuation:
    """`stopped` if the model ended it; the end token is not among `tokens`."""

    tokens: tuple[int, ...]
    stopped: bool


Choose = Callable[[np.ndarray], np.ndarray]  # from logits [sequences, vocabulary], a token for each


def greedy(logits: np.ndarray) -> np.ndarray:
    return np.asarray(logits.argmax(1))


def top_k(k: int, rng: np.random.Generator) -> Choose:
    """Samples among the k likeliest tokens, by their probabilities."""

    def choose(logits: np.ndarray) -> np.ndarray:
        likeliest = np.argpartition(logits, -k, axis=1)[:, -k:]
        noisy = np.take_along_axis(logits, likeliest, 1) + rng.gumbel(size=likeliest.shape)
        return np.asarray(likeliest[np.arange(len(logits)), noisy.argmax(1)])

    return choose


def generate(
    context: Context, prompts: Sequence[Sequence[int]], limits: Sequence[int], choose: Choose = greedy
) -> Iterator[Continuation]:
    """One continuation for each prompt, in order, of at most its limit of tokens. Each must fit the context."""
    start = 0
    while start < len(prompts):
        stop, cells = start, 0
        while stop < min(len(prompts), start + context.sequences):
            cells += len(prompts[stop]) + limits[stop]
            if cells > context.cells and stop > start:
                break
            stop += 1
        yield from _generate_together(context, prompts[start:stop], limits[start:stop], choose)
        start = stop


def _generate_together(
    context: Context, prompts: Sequence[Sequence[int]], limits: Sequence[int], choose: Choose
) -> list[Continuation]:
    context.clear()
    batch = Batch([], [], [], [])
    for sequence, prompt in enumerate(prompts):
        for position, token in enumerate(prompt):
            batch.append(token, position, sequence)
        batch.outputs.append(len(batch.tokens) - 1)

    tokens: list[list[int]] = [[] for _ in prompts]
    stopped = set()
    while batch.tokens:
        chosen = choose(context.decode(batch)).tolist()
        running = [batch.sequences[cell][0] for cell in batch.outputs]
        batch = Batch([], [], [], [])
        for sequence, token in zip(running, chosen, strict=True):
            if context.model.ends_text(token):
                stopped.add(sequence)
                continue
            tokens[sequence].append(token)
            if len(tokens[sequence]) < limits[sequence]:
                batch.outputs.append(len(batch.tokens))
                batch.append(token, len(prompts[sequence]) + len(tokens[sequence]) - 1, sequence)
    return [Continuation(tuple(made), sequence in stopped) for sequence, made in enumerate(tokens)]

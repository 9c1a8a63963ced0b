"""The decoding loop, for one prompt or many at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.llama.batch import Batch, Line, pack_shared
from engraft.llama.context import Context


@dataclass(frozen=True)
class Continuation:
    """The tokens after a prompt. If the model `stopped` there, its end token is not among them."""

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
    context: Context,
    prompts: Sequence[Sequence[int]],
    limits: Sequence[int],
    choose: Choose = greedy,
    *,
    share: bool = False,
) -> Iterator[Continuation]:
    """One continuation for each prompt, in order, of at most its limit of tokens. Each must fit the context.

    With `share`, a start that prompts have in common is computed once. That needs a model with attention alone.
    """
    start = 0
    while start < len(prompts):
        stop, cells = start, 0
        while stop < min(len(prompts), start + context.sequences):
            cells += len(prompts[stop]) + limits[stop]
            if cells > context.cells and stop > start:
                break
            stop += 1
        context.clear()
        made: list[list[int]] = [[] for _ in range(start, stop)]
        for sequence, token in _decode(context, prompts[start:stop], limits[start:stop], choose, share):
            made[sequence].append(token)
        for tokens in made:
            stopped = context.model.ends_text(tokens[-1])
            yield Continuation(tuple(tokens[: len(tokens) - stopped]), stopped)
        start = stop


def _decode(
    context: Context, prompts: Sequence[Sequence[int]], limits: Sequence[int], choose: Choose, share: bool
) -> Iterator[tuple[int, int]]:
    """Yield (prompt's number, token) until each has had an end token or its limit of tokens."""
    batch, made = Batch([], [], [], []), [0] * len(prompts)
    for sequence, prompt in enumerate(prompts):
        for position, token in enumerate(prompt):
            batch.append(token, position, sequence)
        batch.outputs.append(len(batch.tokens) - 1)
    if share:
        batch = pack_shared([Line(tuple(prompt), (len(prompt) - 1,)) for prompt in prompts])
    while batch.tokens:
        chosen = choose(context.decode(batch)).tolist()
        running = [batch.sequences[cell][0] for cell in batch.outputs]
        batch = Batch([], [], [], [])
        for sequence, token in zip(running, chosen, strict=True):
            yield sequence, token
            made[sequence] += 1
            if made[sequence] < limits[sequence] and not context.model.ends_text(token):
                batch.outputs.append(len(batch.tokens))
                batch.append(token, len(prompts[sequence]) + made[sequence] - 1, sequence)

"""Greedy decoding of many prompts at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engraft.runtime.batch import Batch
from engraft.runtime.context import Context


@dataclass(frozen=True)
class Continuation:
    """`stopped` if the model ended it; the end token is not among `tokens`."""

    tokens: tuple[int, ...]
    stopped: bool


def generate(context: Context, prompts: Sequence[Sequence[int]], limits: Sequence[int]) -> Iterator[Continuation]:
    """One continuation for each prompt, in order, of at most its limit of tokens. Each must fit the context."""
    start = 0
    while start < len(prompts):
        stop, cells = start, 0
        while stop < min(len(prompts), start + context.sequences):
            cells += len(prompts[stop]) + limits[stop]
            if cells > context.cells and stop > start:
                break
            stop += 1
        yield from _generate_together(context, prompts[start:stop], limits[start:stop])
        start = stop


def _generate_together(context: Context, prompts: Sequence[Sequence[int]], limits: Sequence[int]) -> list[Continuation]:
    context.clear()
    batch = Batch([], [], [], [])
    for sequence, prompt in enumerate(prompts):
        for position, token in enumerate(prompt):
            batch.append(token, position, sequence)
        batch.outputs.append(len(batch.tokens) - 1)

    tokens: list[list[int]] = [[] for _ in prompts]
    stopped = set()
    while batch.tokens:
        chosen = context.decode(batch).argmax(1).tolist()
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

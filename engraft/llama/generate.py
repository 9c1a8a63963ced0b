"""The decoding loop, for one prompt or many at once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from engraft.llama.batch import Batch, Line, pack_apart, pack_shared
from engraft.llama.context import Context

Choose = Callable[[np.ndarray], np.ndarray]  # from logits [sequences, vocabulary], a token for each


def generate(
    context: Context,
    prompts: Sequence[Sequence[int]],
    limits: Sequence[int],
    choose: Choose = lambda logits: logits.argmax(1),
    *,
    share: bool = False,
) -> Iterator[tuple[int, ...]]:
    """Yield each prompt's continuation, up to an end token or its limit of tokens. Each must fit the context.

    With `share`, a start that prompts have in common is computed once. That needs a model with attention alone.
    """
    start = 0
    while start < len(prompts):
        sizes = [len(prompts[i]) + limits[i] for i in range(start, min(len(prompts), start + context.sequences))]
        stop = start + max(int(np.searchsorted(np.cumsum(sizes), context.cells, "right")), 1)
        lines = [Line(tuple(prompt), (len(prompt) - 1,)) for prompt in prompts[start:stop]]
        batch, made = (pack_shared if share else pack_apart)(lines), [list[int]() for _ in lines]
        context.clear()
        while batch.tokens:
            chosen, running = choose(context.decode(batch)).tolist(), [batch.sequences[at][0] for at in batch.outputs]
            batch = Batch([], [], [], [])
            for sequence, token in zip(running, chosen, strict=True):
                if not context.model.ends_text(token):
                    made[sequence].append(token)
                    if len(made[sequence]) < limits[start + sequence]:
                        batch.outputs.append(len(batch.tokens))
                        batch.append(token, len(lines[sequence].tokens) + len(made[sequence]) - 1, sequence)
        yield from map(tuple, made)
        start = stop

"""Teacher forcing: how the engine rates given continuations of given prompts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.facts.fact import find_phrase, word_gap
from engraft.llama.batch import Batch, Line, common_length
from engraft.llama.chat import Prompter
from engraft.llama.context import Context
from engraft.progress import Progress, Update

_CELLS_AT_ONCE = 256  # the cost of attention grows with their square


@dataclass(frozen=True)
class Forced:
    """For each token of a continuation, its loss and whether it ranked first.

    `exact` says that greedy decoding gives the continuation and ends its last word there.
    """

    losses: tuple[float, ...]
    firsts: tuple[bool, ...]
    exact: bool


def force(
    context: Context, prompts: Sequence[str], choices: Sequence[Sequence[str]], progress: Progress
) -> list[list[Forced]]:
    """Each prompt's choices, rated. Only the first can be `exact`, which saves running the others' last tokens."""
    prompter, model = Prompter(context.model), context.model
    texts: list[tuple[tuple[int, ...], int, str | None]] = []  # tokens, where the choice starts, and it if first
    readers = defaultdict(list)  # by what is fed to the engine, the texts that it is read for
    for prompt, own in zip(prompts, choices, strict=True):
        before = prompter.tokens(prompt)
        wholes = [tuple(prompter.tokens(prompt + word_gap(prompt) + choice)) for choice in own]
        for number, (choice, whole) in enumerate(zip(own, wholes, strict=True)):
            readers[wholes[0] if wholes[0][: len(whole) - 1] == whole[:-1] else whole[:-1]].append(len(texts))
            texts.append((whole, max(min(common_length(before, whole), len(whole) - 1), 1), None if number else choice))

    lines = [Line(fed, tuple(range(min(texts[i][1] for i in read) - 1, len(fed)))) for fed, read in readers.items()]
    rated = {}
    for done, (line, logits) in enumerate(zip(lines, _logits(context, lines), strict=True)):
        progress(Update("Scoring", done, len(lines)))
        best, shifted = logits.argmax(1), logits - logits.max(1, keepdims=True)
        normalisers = np.log(np.exp(shifted).sum(1))
        for i in readers[line.tokens]:
            whole, start, first_choice = texts[i]
            rows, wanted = np.arange(start - 1, len(whole) - 1) - line.outputs[0], list(whole[start:])
            firsts = best[rows] == wanted
            exact = bool(first_choice and firsts.all() and _ends(first_choice, model.text([int(best[rows[-1] + 1])])))
            rated[i] = Forced(
                tuple((normalisers[rows] - shifted[rows, wanted]).tolist()), tuple(firsts.tolist()), exact
            )
    in_order = (rated[i] for i in range(len(texts)))
    return [[next(in_order) for _ in own] for own in choices]


def _ends(choice: str, following: str) -> bool:
    return (0, len(choice)) in find_phrase(choice, choice + following)


def _logits(context: Context, lines: Sequence[Line]) -> Iterator[np.ndarray]:
    """[outputs, vocabulary] for each line."""
    at = 0
    while at < len(lines):
        batch, sizes = Batch([], [], [], []), list[int]()
        for line in lines[at : at + context.sequences]:
            if sizes and len(batch.tokens) + len(line.tokens) > _CELLS_AT_ONCE:
                break
            batch.outputs.extend(len(batch.tokens) + position for position in line.outputs)
            for position, token in enumerate(line.tokens):
                batch.append(token, position, len(sizes))
            sizes.append(len(line.outputs))
        context.clear()
        yield from np.split(context.decode(batch), np.cumsum(sizes)[:-1])
        at += len(sizes)

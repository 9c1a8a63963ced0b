"""Lays several token sequences out as one batch, in which none sees another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Line:
    """A token sequence, and the ascending positions in it whose logits are wanted."""

    tokens: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Batch:
    """`tokens`, `positions` and `sequences` have an entry for each cell; `outputs` lists the cells that give logits.

    For the i-th line, `cells[i]` holds the cell of each token and `rows[i]` the row of logits for each output.
    """

    tokens: list[int]
    positions: list[int]
    sequences: list[list[int]]
    outputs: list[int]
    cells: tuple[np.ndarray, ...] = ()
    rows: tuple[np.ndarray, ...] = ()

    def append(self, token: int, position: int, sequence: int) -> None:
        self.tokens.append(token)
        self.positions.append(position)
        self.sequences.append([sequence])


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def pack_shared(lines: Sequence[Line], cell_step: int = 1, output_step: int = 1) -> Batch:
    """For attention alone: lines of any lengths, which share the cells of a common start that gives no logits.

    Filler rounds the numbers of cells and outputs up to the steps, so that many batches have one graph.
    """
    batch = Batch([], [], [], [])
    starts: dict[tuple[int, int], int] = {}  # (previous cell, token) -> cell
    cells = []
    for sequence, line in enumerate(lines):
        path = [-1]
        for position, token in enumerate(line.tokens):
            shareable = position < line.outputs[0]
            if shareable and (path[-1], token) in starts:
                path.append(starts[path[-1], token])
                batch.sequences[path[-1]].append(sequence)
                continue
            if shareable:
                starts[path[-1], token] = len(batch.tokens)
            path.append(len(batch.tokens))
            batch.append(token, position, sequence)
        cells.append(np.array(path[1:]))
    for position in range(-len(batch.tokens) % cell_step):
        batch.append(0, position, len(lines))
    return _with_outputs(batch, lines, cells, output_step)


def pack_apart(lines: Sequence[Line], output_step: int = 1) -> Batch:
    """For any model: the lines one after the other."""
    batch, cells = Batch([], [], [], []), []
    for sequence, line in enumerate(lines):
        cells.append(len(batch.tokens) + np.arange(len(line.tokens)))
        for position, token in enumerate(line.tokens):
            batch.append(token, position, sequence)
    return _with_outputs(batch, lines, cells, output_step)


def pack_equal(lines: Sequence[Line], length: int, count: int, output_step: int = 1) -> Batch:
    """For recurrent layers, which take only sequences of one length: `count` of them, padded on the right."""
    filled = [*lines, *[Line((), ())] * (count - len(lines))]
    batch = pack_apart([Line((line.tokens + (0,) * length)[:length], line.outputs) for line in filled], output_step)
    cells = tuple(own[: len(line.tokens)] for line, own in zip(lines, batch.cells, strict=False))
    return replace(batch, cells=cells, rows=batch.rows[: len(lines)])


def _with_outputs(batch: Batch, lines: Sequence[Line], cells: list[np.ndarray], step: int) -> Batch:
    wanted = [places[list(line.outputs)] for line, places in zip(lines, cells, strict=True)]
    taken = np.concatenate(wanted)
    filler = np.setdiff1d(np.arange(len(batch.tokens)), taken)[: -len(taken) % step]
    outputs = np.sort(np.concatenate([taken, filler]))
    rows = tuple(np.searchsorted(outputs, places) for places in wanted)
    return Batch(batch.tokens, batch.positions, batch.sequences, outputs.tolist(), tuple(cells), rows)

"""The experts that each layer picks for each token: recorded from one run, pinned in another, and compared.

A *batch's* choices are {layer: [cells, experts used]}. A *line's* are {layer: [tokens, experts used]}, which outlive
the batch that they were recorded in. The last layer runs on the outputs alone, and has a row for each of those.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from engraft.runtime.batch import Batch
from engraft.runtime.tensor import Tensor

Choices = dict[int, np.ndarray]


def router_layer(node: Tensor) -> int | None:
    """The layer whose choices this node of the engine's graph holds, if it holds any."""
    found = re.fullmatch(r"ffn_moe_topk-(\d+)", node.name)
    return int(found[1]) if found else None


def split_choices(choices: Choices, batch: Batch, last_layer: int) -> list[Choices]:
    """From a batch's choices, those of each of its lines."""
    return [
        {layer: experts[rows if layer == last_layer else cells] for layer, experts in choices.items()}
        for cells, rows in zip(batch.cells, batch.rows, strict=True)
    ]


def join_choices(lines: Sequence[Choices], batch: Batch, last_layer: int) -> Choices:
    """From its lines' choices, a batch's. Filler takes the first experts."""
    joined = {}
    for layer, example in lines[0].items():
        cropped = layer == last_layer
        count = len(batch.outputs if cropped else batch.tokens)
        joined[layer] = np.tile(np.arange(example.shape[1], dtype=np.int32), (count, 1))
        for line, places in zip(lines, batch.rows if cropped else batch.cells, strict=True):
            joined[layer][places] = line[layer]
    return joined


def flipped(first: Mapping[int, np.ndarray], second: Mapping[int, np.ndarray]) -> dict[int, float]:
    """By layer, the share of tokens whose sets of experts differ."""
    return {layer: float((np.sort(first[layer]) != np.sort(second[layer])).any(1).mean()) for layer in first}

"""The experts that each layer picks for each token: recorded from one run, pinned in another, and compared.

A *batch's* choices are {layer: [cells, experts used]}. A *line's* are {layer: [tokens, experts used]}, which outlive
the batch that they were recorded in. Where a layer did not run, as the last often does not away from the outputs, and
in filler, the first experts stand in.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from engraft.llama.batch import Batch
from engraft.llama.tensor import Tensor

Choices = dict[int, np.ndarray]


def router_layer(node: Tensor) -> int | None:
    """The layer whose choices this node of the engine's graph holds, if it holds any."""
    found = re.fullmatch(r"ffn_moe_topk-(\d+)", node.name)
    return int(found[1]) if found else None


def _first_experts(batch: Batch, used: int) -> np.ndarray:
    return np.tile(np.arange(used, dtype=np.int32), (len(batch.tokens), 1))


def for_every_cell(experts: np.ndarray, batch: Batch) -> np.ndarray:
    """From what a layer of the engine picked, which has a row for each cell or else for each output."""
    if len(experts) == len(batch.tokens):
        return experts
    whole = _first_experts(batch, experts.shape[1])
    whole[batch.outputs] = experts
    return whole


def split_choices(choices: Choices, batch: Batch) -> list[Choices]:
    """From a batch's choices, those of each of its lines."""
    return [{layer: experts[cells] for layer, experts in choices.items()} for cells in batch.cells]


def join_choices(lines: Sequence[Choices], batch: Batch) -> Choices:
    """From its lines' choices, a batch's."""
    joined = {layer: _first_experts(batch, experts.shape[1]) for layer, experts in lines[0].items()}
    for line, cells in zip(lines, batch.cells, strict=True):
        for layer, experts in line.items():
            joined[layer][cells] = experts
    return joined


def flipped(first: Mapping[int, np.ndarray], second: Mapping[int, np.ndarray]) -> dict[int, float]:
    """By layer, the share of tokens whose sets of experts differ."""
    return {layer: float((np.sort(first[layer]) != np.sort(second[layer])).any(1).mean()) for layer in first}

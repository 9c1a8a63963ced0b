"""The experts that each layer picks for each token: recorded from one run, pinned in another, and compared.

A batch's choices are {layer: [cells, experts used]}. Where a layer did not run, as the last often does not away from
the outputs, the first experts stand in.
"""

import re
from collections.abc import Mapping

import numpy as np

from engraft.llama.batch import Batch
from engraft.llama.tensor import Tensor

Choices = dict[int, np.ndarray]


def router_layer(node: Tensor) -> int | None:
    """The layer whose choices this node of the engine's graph holds, if it holds any."""
    found = re.fullmatch(r"ffn_moe_topk-(\d+)", node.name)
    return int(found[1]) if found else None


def for_every_cell(experts: np.ndarray, batch: Batch) -> np.ndarray:
    """From what a layer of the engine picked, which has a row for each cell or else for each output."""
    if len(experts) == len(batch.tokens):
        return experts
    whole = np.tile(np.arange(experts.shape[1], dtype=np.int32), (len(batch.tokens), 1))
    whole[batch.outputs] = experts
    return whole


def flipped(first: Mapping[int, np.ndarray], second: Mapping[int, np.ndarray]) -> dict[int, float]:
    """By layer, the share of tokens whose sets of experts differ."""
    return {layer: float((np.sort(first[layer]) != np.sort(second[layer])).any(1).mean()) for layer in first}

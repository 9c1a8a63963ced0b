"""The experts that the engine itself picks while it serves overlay files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from engraft.llama.batch import Line, pack_shared
from engraft.llama.context import Context
from engraft.llama.model import Model
from engraft.llama.tensor import Tensor
from engraft.routing.choices import Choices, flipped, for_every_cell, router_layer


def served_choices(
    model: Model, overlays: Sequence[Path], lines: Sequence[Line], *, exact: bool = False, threads: int | None = None
) -> list[Choices]:
    """The choices for each line, of at most 512 tokens. `exact` is as for a Context."""
    found: list[Choices] = []

    def watch(node: Tensor, computed: bool) -> bool:
        layer = router_layer(node)
        if computed and layer is not None:
            found[-1][layer] = for_every_cell(node.storage.read(2)[:, : node.shape[0]], batch)
        return layer is not None

    with Context(model, exact=exact, threads=threads, watcher=watch) as context:
        context.set_overlays(overlays)
        for line in lines:
            batch = pack_shared([line])
            found.append({})
            context.clear()
            context.decode(batch)
    return found


def served_flips(
    model: Model, overlays: Sequence[Path], lines: Sequence[Line], threads: int | None
) -> dict[int, float]:
    """By layer, the share of the lines' outputs at which the overlays change the experts."""

    def at_outputs(applied: Sequence[Path]) -> Choices:
        found = list(zip(lines, served_choices(model, applied, lines, threads=threads), strict=True))
        return {layer: np.vstack([own[layer][list(line.outputs)] for line, own in found]) for layer in found[0][1]}

    return flipped(at_outputs([]), at_outputs(overlays)) if lines else {}

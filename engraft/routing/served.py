"""The experts that the engine itself picks while it serves overlay files."""

from collections.abc import Sequence
from pathlib import Path

from engraft.routing.choices import Choices, for_every_cell, router_layer
from engraft.runtime.batch import Line, pack_shared
from engraft.runtime.context import Context
from engraft.runtime.model import Model
from engraft.runtime.tensor import Tensor


def served_choices(model: Model, overlays: Sequence[Path], line: Line, *, exact: bool = False) -> Choices:
    """The choices for one line, of at most 512 tokens. `exact` is as for a Context."""
    choices: Choices = {}
    batch = pack_shared([line])

    def watch(node: Tensor, computed: bool) -> bool:
        layer = router_layer(node)
        if computed and layer is not None:
            choices[layer] = for_every_cell(node.storage.read(2)[:, : node.shape[0]], batch)
        return layer is not None

    with Context(model, exact=exact, watcher=watch) as context:
        context.set_overlays(overlays)
        context.decode(batch)
    return choices

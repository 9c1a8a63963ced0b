"""The engine's own graph for a batch, with its inputs filled in."""

import ctypes
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager

from engraft.errors import InputError
from engraft.llama.batch import Batch
from engraft.llama.context import Context, engine_batch
from engraft.llama.library import library, take_log
from engraft.llama.tensor import Graph, Tensor


class Capture(AbstractContextManager["Capture"]):
    """Its tensors are valid inside the `with` block alone. Captures with one `topology` differ only in `inputs`."""

    def __init__(self, context: Context, batch: Batch, sites: Sequence[str]) -> None:
        llama = library().llama
        names = (ctypes.c_char_p * len(sites))(*(site.encode() for site in sites))
        with engine_batch(batch) as native:
            self._pointer = llama.llama_engram_capture_init(context.pointer, native, names, len(sites))
        if not self._pointer:
            raise InputError(f"The engine {take_log(errors=True)[-1]}. docs/models.md lists the models that work.")
        self._graph = llama.llama_engram_capture_graph(self._pointer)
        self.topology: int = llama.llama_engram_capture_topology(self._pointer)
        self.size: int = library().ggml.ggml_graph_n_nodes(self._graph)
        self.accelerated = context.model.gpu_layers > 0

    def __exit__(self, *_: object) -> None:
        library().llama.llama_engram_capture_free(self._pointer)

    def nodes(self, graph: Graph) -> list[Tensor]:
        """In the order in which the engine would compute them."""
        return [Tensor(library().ggml.ggml_graph_node(self._graph, i), graph) for i in range(self.size)]

    def inputs(self, graph: Graph) -> list[Tensor]:
        addresses = (library().llama.llama_engram_capture_input(self._pointer, i) for i in itertools.count())
        return [Tensor(address, graph) for address in itertools.takewhile(bool, addresses)]

    def logits(self, graph: Graph) -> Tensor:
        return Tensor(library().llama.llama_engram_capture_logits(self._pointer), graph)

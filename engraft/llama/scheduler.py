"""Runs graphs on a context's back ends. All of them share one set of compute buffers."""

import ctypes
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from engraft.errors import EngineError
from engraft.llama.context import Context
from engraft.llama.library import library
from engraft.llama.tensor import Graph, Tensor

LARGEST_BUFFER = 2**32 - 4  # bytes, on a device that has a limit at all: RADV's
_BUFFERS = 15  # that ggml fills to a device's preferred size; whatever is left goes into one more


class NoRoomError(EngineError):
    """A graph's memory could not be allocated."""


@dataclass(frozen=True)
class Share:
    """What a graph puts on one device, in bytes. `largest_buffer` is an upper bound."""

    total: int
    largest_buffer: int
    has_limit: bool


class Program:
    """A finished graph. After a run its `outputs` can be read, until the scheduler runs another."""

    def __init__(self, graph: Graph, outputs: Sequence[Tensor]) -> None:
        ggml = library().ggml
        self.graph = graph
        self.pointer = ggml.ggml_new_graph_custom(graph.context, graph.capacity, False)
        for node in graph.in_turn:
            ggml.ggml_build_forward_expand(self.pointer, node.address)
        graph.in_turn.clear()  # they hold the graph, which would then wait for the cycle collector
        for output in outputs:
            ggml.ggml_set_output(output.address)
            ggml.ggml_set_output(output.storage.address)
            ggml.ggml_build_forward_expand(self.pointer, output.address)
        self._unplaced = graph.memory[: ggml.ggml_used_mem(graph.context)].copy()

    @property
    def nodes(self) -> list[Tensor]:
        """In the order in which they are computed."""
        ggml = library().ggml
        count = ggml.ggml_graph_n_nodes(self.pointer)
        return [Tensor(ggml.ggml_graph_node(self.pointer, i), self.graph) for i in range(count)]

    def unplace(self) -> None:
        """Undoes what a scheduler did to the nodes: it gives them addresses, and swaps sources for copies."""
        self.graph.memory[: self._unplaced.size] = self._unplaced


class Scheduler(AbstractContextManager["Scheduler"]):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pointer = None
        self._capacity = 0
        self._placed: Program | None = None

    def __exit__(self, *_: object) -> None:
        self._free()

    def run(self, program: Program) -> None:
        if program is not self._placed:
            self._place(program)
        if library().ggml.ggml_backend_sched_graph_compute(self._pointer, program.pointer) != 0:
            raise EngineError(
                "The back end failed to run the gradient's graph. Try `engraft engine build --backend cpu`."
            )

    def needs(self, program: Program) -> dict[int, Share]:
        """What a run would take on each device, by its pointer. The CPU is the last."""
        ggml = library().ggml
        backends = self._reset(program)
        sizes = (ctypes.c_size_t * len(backends))()
        ggml.ggml_backend_sched_reserve_size(self._pointer, program.pointer, sizes)
        tensor, needed = max(ggml.ggml_nbytes(node.address) for node in program.nodes if node.storage == node), {}
        for backend, size in zip(backends, sizes, strict=True):
            preferred = ggml.ggml_backend_get_max_size(backend)
            largest = min(size, max(tensor, preferred, size - _BUFFERS * preferred))
            needed[ggml.ggml_backend_get_device(backend)] = Share(size, largest, preferred <= LARGEST_BUFFER + 4)
        self._free()
        return needed

    def moved_weights(self, program: Program) -> list[str]:
        """The names of the weights that a run would copy from the device that holds them to another."""
        program.unplace()
        reads = [(node, i, w) for node in program.nodes for i, w in enumerate(node.sources) if w and w.is_weight]
        backends = self._reset(program)
        sizes = (ctypes.c_size_t * len(backends))()
        library().ggml.ggml_backend_sched_reserve_size(self._pointer, program.pointer, sizes)
        moved = {weight.storage.name for node, index, weight in reads if node.source(index) != weight}
        self._free()
        return sorted(moved)

    def lacking_ops(self, program: Program) -> dict[str, int]:
        """How many nodes of each op one of the model's devices cannot compute."""
        ggml, devices = library().ggml, self._context.model.devices
        program.unplace()
        own, supports = set(program.graph.kernel_nodes), ggml.ggml_backend_dev_supports_op

        def lacks(node: Tensor) -> bool:
            holders = [w.device for w in node.sources if w and w.is_weight and not w.is_host_weight]
            asked = holders or [device.pointer for device in devices]
            return any(node.address in own or not supports(device, node.address) for device in asked)

        return Counter(node.op for node in program.nodes if lacks(node))

    def _place(self, program: Program) -> None:
        ggml = library().ggml
        # Without the reservation, ggml would reuse the last graph's layout for any graph with as many nodes.
        for stage in (ggml.ggml_backend_sched_reserve, ggml.ggml_backend_sched_alloc_graph):
            self._reset(program)
            if not stage(self._pointer, program.pointer):
                self._free()
                raise NoRoomError(
                    "There is not enough memory for the gradient. Try a lower --max-memory or --gpu-layers."
                )
        self._placed = program

    def _reset(self, program: Program) -> list[int]:
        """Gives the back ends."""
        ggml = library().ggml
        self._placed = None
        if program.graph.capacity > self._capacity:
            self._free()
            self._capacity = program.graph.capacity
            context = ctypes.c_void_p(self._context.pointer)
            self._pointer = library().llama.llama_engram_new_scheduler(context, self._capacity)
        ggml.ggml_backend_sched_reset(self._pointer)
        program.unplace()
        count = ggml.ggml_backend_sched_get_n_backends(self._pointer)
        backends = [ggml.ggml_backend_sched_get_backend(self._pointer, i) for i in range(count)]
        # An RPC server claims every op, but a kernel is an address in this process.
        for node in program.graph.kernel_nodes if count > 1 else ():
            ggml.ggml_backend_sched_set_tensor_backend(self._pointer, node, backends[-1])
        return backends

    def _free(self) -> None:
        library().ggml.ggml_backend_sched_free(self._pointer)
        self._pointer, self._placed, self._capacity = None, None, 0

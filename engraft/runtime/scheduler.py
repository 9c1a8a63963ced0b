"""Runs graphs on a context's back ends. All of them share one set of compute buffers."""

import ctypes
from collections import Counter
from collections.abc import Sequence
from typing import Self

from engraft.errors import EngineError
from engraft.runtime.context import Context
from engraft.runtime.library import library
from engraft.runtime.tensor import Graph, Tensor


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

    def unplace(self) -> None:
        """Undoes what a scheduler did to the nodes: it gives them addresses, and swaps sources for copies."""
        self.graph.memory[: self._unplaced.size] = self._unplaced


class Scheduler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pointer = None
        self._capacity = 0
        self._placed: Program | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._free()

    def run(self, program: Program) -> None:
        if program is not self._placed:
            self._place(program)
        if library().ggml.ggml_backend_sched_graph_compute(self._pointer, program.pointer) != 0:
            raise EngineError(
                "The back end failed to run the gradient's graph. Try `engraft engine build --backend cpu`."
            )

    def needs(self, program: Program) -> dict[int, int]:
        """The bytes that a run would take on each device, by its pointer. The CPU is the last."""
        ggml = library().ggml
        backends = self._reset(program)
        sizes = (ctypes.c_size_t * len(backends))()
        ggml.ggml_backend_sched_reserve_size(self._pointer, program.pointer, sizes)
        needed = {ggml.ggml_backend_get_device(backend): size for backend, size in zip(backends, sizes, strict=True)}
        self._free()
        return needed

    def lacking_ops(self, program: Program) -> dict[str, int]:
        """How many nodes of each op one of the model's devices cannot compute."""
        ggml, devices = library().ggml, self._context.model.devices
        program.unplace()
        count = ggml.ggml_graph_n_nodes(program.pointer)
        nodes, own = (ggml.ggml_graph_node(program.pointer, i) for i in range(count)), set(program.graph.kernel_nodes)
        return Counter(
            Tensor(node, program.graph).op
            for node in nodes
            if any(node in own or not ggml.ggml_backend_dev_supports_op(device.pointer, node) for device in devices)
        )

    def _place(self, program: Program) -> None:
        ggml = library().ggml
        # Without the reservation, ggml would reuse the last graph's layout for any graph with as many nodes.
        for stage in (ggml.ggml_backend_sched_reserve, ggml.ggml_backend_sched_alloc_graph):
            self._reset(program)
            if not stage(self._pointer, program.pointer):
                raise EngineError(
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

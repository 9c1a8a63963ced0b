"""Runs graphs on a context's back ends. All of them share one set of compute buffers."""

import ctypes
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

    def _place(self, program: Program) -> None:
        ggml = library().ggml
        self._placed = None
        if program.graph.capacity > self._capacity:
            self._free()
            self._capacity = program.graph.capacity
            context = ctypes.c_void_p(self._context.pointer)
            self._pointer = library().llama.llama_engram_new_scheduler(context, self._capacity)
        # Without the reservation, ggml would reuse the last graph's layout for any graph with as many nodes.
        for stage in (ggml.ggml_backend_sched_reserve, ggml.ggml_backend_sched_alloc_graph):
            ggml.ggml_backend_sched_reset(self._pointer)
            program.unplace()
            if not stage(self._pointer, program.pointer):
                raise EngineError("There is not enough memory for the gradient. Close other programs and try again.")
        self._placed = program

    def _free(self) -> None:
        library().ggml.ggml_backend_sched_free(self._pointer)
        self._pointer, self._placed, self._capacity = None, None, 0

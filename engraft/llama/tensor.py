"""ggml tensors as Python objects, and a graph to build new ones in.

Shapes here are ggml's: four numbers, the contiguous dimension first. `Graph.input` and `Tensor.read` are the only
places where they meet NumPy's opposite order.
"""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from engraft.llama.library import InitParams, library

Shape = tuple[int, ...]

_ALIGNMENT = 64
_ALL_THREADS = -1
_WEIGHTS = 1  # a buffer's usage
_F32_SUMS = 10  # a product's precision
_DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i64": np.int64}


class _Fields(ctypes.Structure):
    """struct ggml_tensor, at the pinned commit."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", ctypes.c_size_t * 4),
        ("op", ctypes.c_int),
        ("op_params", ctypes.c_int32 * 16),
        ("flags", ctypes.c_int32),
        ("src", ctypes.c_void_p * 10),
        ("view_src", ctypes.c_void_p),
        ("view_offs", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
        ("name", ctypes.c_char * 64),
    )


@cache
def _number(kind: str, name: str) -> int:
    """The value of an op or a type in ggml's enumeration, which changes from commit to commit."""
    name_of = getattr(library().ggml, f"ggml_{kind}_name")
    return next(number for number in range(256) if name_of(number) == name.encode())


@cache
def has_kernel(name: str) -> bool:
    """Some kernels are built only for processors with certain instructions."""
    return hasattr(library().kernels, f"engraft_{name}")


def _four(shape: Sequence[int]) -> Shape:
    return (*shape, 1, 1, 1, 1)[:4]


class Tensor:
    """A node or a leaf. Ops on it add nodes to `graph`, which need not be the graph that holds it."""

    def __init__(self, address: int, graph: Graph) -> None:
        self.address = address
        self.graph = graph
        self._fields = _Fields.from_address(address)

    def __hash__(self) -> int:
        return self.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and other.address == self.address

    @property
    def name(self) -> str:
        return str(self._fields.name.decode(errors="replace"))

    @property
    def op(self) -> str:
        """The op's name; for UNARY and GLU that of the function, such as SILU; for a kernel, its own name."""
        op = str(library().ggml.ggml_op_desc(self.address).decode())
        return self.name.upper() if op == "CUSTOM" else op

    @property
    def type(self) -> str:
        return str(library().ggml.ggml_type_name(self._fields.type).decode())

    @property
    def shape(self) -> Shape:
        return tuple(self._fields.ne[:])  # slicing a ctypes array is much faster than iterating over it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return tuple(self._fields.nb[:])

    @property
    def sources(self) -> tuple[Tensor | None, ...]:
        addresses = self._fields.src[:]
        while addresses and not addresses[-1]:
            addresses.pop()
        return tuple([Tensor(address, self.graph) if address else None for address in addresses])

    def source(self, index: int) -> Tensor:
        return Tensor(self._fields.src[index], self.graph)

    @property
    def storage(self) -> Tensor:
        """The tensor that owns the memory: this one, unless it is a view or was computed in place."""
        return Tensor(self._fields.view_src, self.graph) if self._fields.view_src else self

    @property
    def offset(self) -> int:
        """In bytes, from the start of `storage`."""
        return int(self._fields.view_offs)

    @property
    def is_contiguous(self) -> bool:
        # ggml overlooks the stride of a first dimension of length 1, and then some of its kernels assert on it.
        return bool(library().ggml.ggml_is_contiguous(self.address)) and self.has_contiguous_rows

    @property
    def has_contiguous_rows(self) -> bool:
        return self.strides[0] == self.storage.strides[0]

    @property
    def is_zeros(self) -> bool:
        """Whether it lies in memory from `Graph.zeros`. An op that writes there in place goes unnoticed."""
        return self.storage.name == "zeros"

    @property
    def is_weight(self) -> bool:
        buffer = self.storage._fields.buffer
        return bool(buffer and library().ggml.ggml_backend_buffer_get_usage(buffer) == _WEIGHTS)

    @property
    def is_host_weight(self) -> bool:
        return self.is_weight and bool(library().ggml.ggml_backend_buffer_is_host(self.storage._fields.buffer))

    @property
    def device(self) -> int | None:
        """The pointer of the device that holds it, if it has been given memory on one."""
        ggml, buffer = library().ggml, self.storage._fields.buffer
        return buffer and ggml.ggml_backend_buft_get_device(ggml.ggml_backend_buffer_get_type(buffer))

    def named(self, name: str) -> Tensor:
        library().ggml.ggml_set_name(self.address, name.encode())
        return self

    def integer(self, index: int) -> int:
        """One of the op's parameters."""
        return int(self._fields.op_params[index])

    def real(self, index: int) -> float:
        """One of the op's parameters."""
        return ctypes.c_float.from_buffer(self._fields.op_params, 4 * index).value

    def read(self, dimensions: int = 4) -> np.ndarray:
        """A copy of a contiguous tensor's values, with its first `dimensions` dimensions in NumPy's order."""
        values = np.empty(self.shape[:dimensions][::-1], _DTYPES[self.type])
        if values.size:
            library().ggml.ggml_backend_tensor_get(self.address, values.ctypes.data, 0, values.nbytes)
        return values

    def apply(self, op: str, *arguments: Any) -> Tensor:
        """`ggml_<op>(self, *arguments)`."""
        return self.graph.call(op, self, *arguments)

    def contiguous(self) -> Tensor:
        return self if self.is_contiguous else self.apply("cont")

    def reshape(self, *shape: int) -> Tensor:
        whole = self.contiguous()
        return whole if whole.shape == _four(shape) else whole.apply("reshape_4d", *_four(shape))

    def reshape_weight(self, *shape: int) -> Tensor:
        """A reshaped weight that a scheduler still takes for one, so that its ops stay on its device."""
        view = self.reshape(*shape)
        view._fields.buffer, view._fields.data = self._fields.buffer, self._fields.data
        return view

    def times(self, rows: Tensor, ids: Tensor | None = None) -> Tensor:
        """MUL_MAT, or with `ids` MUL_MAT_ID, with its sums in F32 even where a device multiplies in F16."""
        product = self.apply("mul_mat_id", rows, ids) if ids else self.apply("mul_mat", rows)
        library().ggml.ggml_prec_set_acc(product.address, _F32_SUMS)
        return product

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
        """Any strided window on this tensor's storage. `offset` counts from this tensor's start."""
        view = self.graph.node("VIEW", self.type, shape, [self.source(0) if self.op == "VIEW" else self])
        view.alias(self, strides, offset)
        return view

    def alias(self, other: Tensor, strides: Shape, offset: int = 0) -> None:
        """Puts this new node's result into the memory of `other`."""
        self._fields.nb[:] = strides
        self._fields.view_src = other.storage.address
        self._fields.view_offs = other.offset + offset

    def slice(self, axis: int, start: int, length: int) -> Tensor:
        shape = tuple(length if i == axis else n for i, n in enumerate(self.shape))
        return self.view(shape, self.strides, start * self.strides[axis])

    def permute(self, *axes: int) -> Tensor:
        """Dimension i of the result is dimension `axes[i]` of this tensor."""
        return self.view(tuple(self.shape[i] for i in axes), tuple(self.strides[i] for i in axes))

    def transpose(self) -> Tensor:
        return self.permute(1, 0, 2, 3)

    def cast(self, type: str) -> Tensor:
        return self if self.type == type else self.apply("cast", _number("type", type))

    def __add__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return self.apply("add", other)
        return self.contiguous().apply("scale_bias", 1.0, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        if isinstance(other, Tensor):
            return self.apply("mul", other)
        return self.contiguous().apply("scale_bias", other, 0.0)

    def __sub__(self, other: Tensor) -> Tensor:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Tensor:
        return self.contiguous().apply("scale_bias", -1.0, other)

    def __neg__(self) -> Tensor:
        return self * -1.0

    def __truediv__(self, other: Tensor) -> Tensor:
        return self.apply("div", other)


def _release(context: int, buffers: list[int]) -> None:
    for buffer in buffers:
        library().ggml.ggml_backend_buffer_free(buffer)
    library().ggml.ggml_free(context)


class Graph:
    """Room for `capacity` tensors. It holds their descriptions and the inputs' values; a scheduler holds the rest.

    A graph is `accelerated` if it may run on a device other than the CPU, which lacks most of engraft's kernels.
    """

    def __init__(self, capacity: int, *, accelerated: bool = False) -> None:
        ggml = library().ggml
        self.capacity, self.accelerated = capacity, accelerated
        self.in_turn: list[Tensor] = []  # nodes that are to be computed in this order, ahead of any other
        self._kernels: dict[tuple[object, ...], int] = {}
        self._constants: dict[tuple[Shape, bytes], int] = {}
        self.memory = _aligned(
            capacity * ggml.ggml_tensor_overhead() + ggml.ggml_graph_overhead_custom(capacity, False)
        )
        self.context = ggml.ggml_init(InitParams(self.memory.size, self.memory.ctypes.data, True))
        self._values: dict[int, np.ndarray] = {}
        self._buffers: list[int] = []
        weakref.finalize(self, _release, self.context, self._buffers)
        self._zero = self.input((1,)).address

    @property
    def kernel_nodes(self) -> list[int]:
        return list(self._kernels.values())

    def call(self, op: str, *arguments: Any) -> Tensor:
        plain = (argument.address if isinstance(argument, Tensor) else argument for argument in arguments)
        return Tensor(getattr(library().ggml, f"ggml_{op}")(self.context, *plain), self)

    def input(self, shape: Sequence[int], type: str = "f32") -> Tensor:
        """A leaf of zeros that keeps its values from run to run. `assign` changes them."""
        ggml = library().ggml
        tensor = self.call("new_tensor_4d", _number("type", type), *_four(shape))
        memory = _aligned(max(ggml.ggml_nbytes(tensor.address), _ALIGNMENT))
        self._buffers.append(ggml.ggml_backend_cpu_buffer_from_ptr(memory.ctypes.data, memory.size))
        ggml.ggml_backend_tensor_alloc(self._buffers[-1], tensor.address, memory.ctypes.data)
        ggml.ggml_set_input(tensor.address)
        self._values[tensor.address] = memory[: ggml.ggml_nbytes(tensor.address)].view(_DTYPES.get(type, np.uint8))
        return tensor

    def constant(self, values: np.ndarray) -> Tensor:
        """An input in F32 with these values. Asking twice gives the same one."""
        key = (values.shape, values.astype(np.float32).tobytes())
        if key not in self._constants:
            self.assign(tensor := self.input(values.shape[::-1]), values)
            self._constants[key] = tensor.address
        return Tensor(self._constants[key], self)

    def assign(self, tensor: Tensor, values: np.ndarray) -> None:
        """`values` has the input's dimensions in NumPy's order; for a quantised input it holds the bytes."""
        self._values[tensor.address][:] = values.reshape(-1)

    def node(self, op: str, type: str, shape: Sequence[int], sources: Sequence[Tensor | None]) -> Tensor:
        tensor = self.call("new_tensor_4d", _number("type", type), *_four(shape))
        tensor._fields.op = _number("op", op)
        for i, source in enumerate(sources):
            tensor._fields.src[i] = source.address if source else None
        return tensor

    def like(self, original: Tensor, sources: Sequence[Tensor | None], op: str | None = None) -> Tensor:
        """A node with the op, parameters and shape of `original`, on other sources."""
        tensor = self.node(op or "NONE", original.type, original.shape, sources)
        if op is None:
            tensor._fields.op = original._fields.op
            tensor._fields.name = original._fields.name
        tensor._fields.op_params = original._fields.op_params
        return tensor

    def zeros(self, shape: Sequence[int], type: str = "f32") -> Tensor:
        """Computed in each run, so that an op may write into it."""
        zero = Tensor(self._zero, self)
        if self.accelerated:  # Metal's FILL reads its source as if that had the result's shape
            return zero.cast(type).apply("repeat_4d", *_four(shape)).named("zeros")
        return self.node("FILL", type, shape, [zero]).named("zeros")

    def kernel(self, name: str, shape: Sequence[int], *sources: Tensor | None) -> Tensor:
        """A node that one of engraft's CPU kernels computes, on all threads. Asking twice gives the same node."""
        key = (name, *(source and source.address for source in sources))
        if key not in self._kernels:
            self._kernels[key] = self._custom(name, shape, sources).address
        return Tensor(self._kernels[key], self)

    def device_kernel(self, name: str, shape: Sequence[int], weight: Tensor, *others: Tensor | None) -> Tensor | None:
        """The same node for the device that holds `weight`, or None if that device lacks the kernel."""
        ggml, device, node = library().ggml, weight.device, self._custom(name, shape, (weight, *others))
        # An RPC server claims every op, whatever it can do.
        local = device and not ggml.ggml_backend_dev_name(device).startswith(b"RPC")
        return node if local and ggml.ggml_backend_dev_supports_op(device, node.address) else None

    def _custom(self, name: str, shape: Sequence[int], sources: Sequence[Tensor | None]) -> Tensor:
        addresses = (ctypes.c_void_p * len(sources))(*(source.address if source else None for source in sources))
        function = ctypes.cast(getattr(library().kernels, f"engraft_{name}"), ctypes.c_void_p)
        arguments = addresses, len(sources), function, _ALL_THREADS, None
        return self.call("custom_4d", _number("type", "f32"), *_four(shape), *arguments).named(name)


def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]

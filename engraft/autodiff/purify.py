"""Copies the engine's graph into one without side effects, which can be differentiated and run again and again.

The engine writes K, V and recurrent state into caches and reads them back through views, so that only the order of
the nodes connects the two. Here each write makes a new version of the memory it touches, and each read is a view of
the newest version. Caches start as zeros, and a write that nothing reads is never run.
"""

import re
from collections.abc import Mapping, Sequence

from engraft.autodiff.kernels import faster
from engraft.llama.tensor import Graph, Tensor

_CACHE = re.compile(r"cache_|dsv4_\w+_state_")
_STREAM = re.compile(r"l_(out|last)-\d+")
_VIEWS = frozenset({"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"})
_WRITES = frozenset({"SET_ROWS", "CPY", "SET", "ACC"})  # other ops are in place only to save memory


class PureCopy:
    """`replacements` gives tensors of `graph` to stand for some of the engine's: all inputs, and any other.

    With `fast`, engraft's kernels take the place of the engine's, and round differently. With an `earlier` copy,
    each layer starts from that one's stream, so that nothing computes a layer of this copy until it is asked for.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: Sequence[Tensor],
        replacements: Mapping[Tensor, Tensor],
        *,
        fast: bool,
        earlier: "PureCopy | None" = None,
    ) -> None:
        self._graph = graph
        self._streams: dict[Tensor, Tensor] = {}
        self.stand_ins: dict[Tensor, Tensor] = {}  # the earlier copy's streams, and this one's
        self._newest = dict(replacements)
        self._views: dict[tuple[object, ...], Tensor] = {}
        for node in nodes:
            if node.op in _VIEWS or node.op == "NONE" or node in replacements:
                continue
            if node.op == "GET_ROWS" and self[node.source(0)].is_zeros:  # a recurrent state is taken from its cache
                self._newest[node] = graph.zeros(node.shape, node.type)
            elif node.storage == node or (node.op not in _WRITES and _covers(node)):
                copy = self._copy(node, {})
                self._newest[node.storage] = (faster(copy) if fast else copy).reshape(*node.storage.shape)
                if _STREAM.fullmatch(node.name):
                    self._streams[node] = self._newest[node.storage]
                    if earlier:
                        self._newest[node.storage] = earlier._streams[node]
                        self.stand_ins[earlier._streams[node]] = self._streams[node]
            elif node.size and not (node.op == "FILL" and node.real(0) == 0 and self[node].is_zeros):
                self._write(node)

    def __getitem__(self, tensor: Tensor) -> Tensor:
        """What reading one of the engine's tensors gives now. Weights stand for themselves."""
        storage = tensor.storage
        if storage not in self._newest:
            is_cache = _CACHE.match(storage.name) and "_rot_" not in storage.name
            self._newest[storage] = self._graph.zeros(storage.shape, storage.type) if is_cache else storage
        key = (self._newest[storage], tensor.shape, tensor.strides, tensor.offset)
        if key not in self._views:
            self._views[key] = _window(self._newest[storage], tensor)
        return self._views[key]

    def _copy(self, node: Tensor, given: Mapping[Tensor, Tensor]) -> Tensor:
        if node in node.sources:  # a cast, which names itself as its destination
            return self[node.source(0)].cast(node.type)
        return self._graph.like(node, [source and (given.get(source) or self[source]) for source in node.sources])

    def _write(self, node: Tensor) -> None:
        storage = node.storage
        version = self[storage].apply("cont")
        region = _window(version, node)
        destination = next(s for s in reversed(node.sources) if s and s.storage == storage and s.offset == node.offset)
        written = self._copy(node, {destination: region})
        written.alias(region, region.strides)
        self._newest[storage] = written.view(version.shape, version.strides, -written.offset)


def _covers(node: Tensor) -> bool:
    return node.is_contiguous and node.size == node.storage.size


def _window(version: Tensor, like: Tensor) -> Tensor:
    """The part of `version` that `like` is of its storage."""
    # Index inputs are narrowed from I64, which get_rows does not take, so their strides shrink.
    narrowing = like.storage.strides[0] // version.strides[0]
    strides = tuple(stride // narrowing for stride in like.strides)
    if version.op == "CONCAT" and version.integer(0) == 1 and version.shape[2:] == (1, 1):
        first, last = version.source(0), sum((n - 1) * step for n, step in zip(like.shape, strides, strict=True))
        if first.is_contiguous and like.offset // narrowing + last < first.size * first.strides[0]:
            version = first  # so that the second part is computed only if something else reads it
    if (like.shape, strides, like.offset) == (version.shape, version.strides, 0):
        return version
    return version.view(like.shape, strides, like.offset // narrowing)

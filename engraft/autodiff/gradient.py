"""The gradient of a loss at a model's sites, computed by ggml on the weights that the engine holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np

from engraft.autodiff.loss import NAMED, Targets, loss_gradient
from engraft.autodiff.purify import PureCopy
from engraft.autodiff.walker import NoRuleError, backward
from engraft.errors import InputError
from engraft.routing.choices import Choices, router_layer
from engraft.runtime.batch import Batch, Line, pack_equal, pack_shared, round_up
from engraft.runtime.capture import Capture
from engraft.runtime.context import Context
from engraft.runtime.model import Model
from engraft.runtime.scheduler import Program, Scheduler
from engraft.runtime.tensor import Graph

# The engine pads attention to 256 cells, and its cost grows with their square, so batches aim at just that many.
BATCH_CELLS = 256
_SEQUENCES = 32
_LENGTH_STEP = 4
_CELL_STEP = 32
_OUTPUT_STEP = 16
_KEPT_GRAPHS = 48

Deltas = Mapping[str, np.ndarray]  # by site, [cells, width]


@dataclass(frozen=True)
class Forward:
    """`logits` is [outputs, vocabulary]. `streams` is what each site held before its deltas were added."""

    logits: np.ndarray
    streams: dict[str, np.ndarray]
    routing: Choices


@dataclass(frozen=True)
class Step:
    """`gradients` has the form of the deltas, and `losses` is [outputs]."""

    gradients: dict[str, np.ndarray]
    losses: np.ndarray
    routing: Choices


class _Compiled:
    """One topology's forward graph and, with `training`, its loss and backward graph."""

    def __init__(self, capture: Capture, sites: Sequence[str], *, pinned: bool, training: bool) -> None:
        self.graph = graph = Graph(8 * capture.size + 1024, accelerated=capture.accelerated)
        nodes, originals = capture.nodes(graph), capture.inputs(graph)
        self.inputs = [graph.input(leaf.shape, leaf.type.replace("i64", "i32")) for leaf in originals]
        by_name = {leaf.name: copy for leaf, copy in zip(originals, self.inputs, strict=True)}
        self.deltas = {site: by_name[f"engram.{site}"] for site in sites}

        # The choices are a view of the ranking of all experts, so it is the ranking that pinning replaces.
        routers = {layer: node for node in nodes if (layer := router_layer(node)) is not None}
        self.rankings = {layer: graph.input(node.storage.shape, "i32") for layer, node in routers.items() if pinned}
        replacements = dict(zip(originals, self.inputs, strict=True))
        pure = PureCopy(graph, nodes, replacements | {routers[n].storage: r for n, r in self.rankings.items()})
        self.logits = pure[capture.logits(graph)]
        self.routing = {layer: pure[node].apply("cont") for layer, node in routers.items()}

        if training:
            outputs = self.logits.shape[1]
            self.targets = graph.input((NAMED, outputs), "i32"), graph.input((NAMED, outputs)), graph.input((1, outputs))
            seed, self.given = loss_gradient(self.logits, *self.targets)
            self.gradients = dict(zip(sites, backward(self.logits, seed, list(self.deltas.values())), strict=True))
            results = [self.given, *self.gradients.values()]
        else:
            hooks = {node.source(1).name: node.source(0) for node in nodes if node.op == "ADD"}
            self.streams = {site: pure[hooks[f"engram.{site}"]].apply("cont") for site in sites}
            results = [self.logits, *self.streams.values()]
        self.program = Program(graph, [*results, *self.routing.values()])

    def fill(self, capture: Capture, deltas: Deltas, pinned: Choices) -> None:
        for copy, original in zip(self.inputs, capture.inputs(self.graph), strict=True):
            self.graph.assign(copy, original.read())
        for site, values in deltas.items():
            self.graph.assign(self.deltas[site], values)
        for layer, ranking in self.rankings.items():
            self.graph.assign(ranking, np.pad(pinned[layer], ((0, 0), (0, ranking.shape[0] - pinned[layer].shape[1]))))

    def read_routing(self) -> Choices:
        return {layer: node.read(2) for layer, node in self.routing.items()}


class Differentiator:
    """Runs a model forwards and backwards with deltas added at its sites. The model must be loaded as trainable."""

    def __init__(
        self, model: Model, architecture: str, sites: Sequence[str], *, longest: int = 0, threads: int | None = None
    ) -> None:
        self.model, self.sites = model, tuple(sites)
        self._architecture = architecture
        self._cells = round_up(max(longest, 1), BATCH_CELLS)
        self._compiled: dict[tuple[int, bool, bool], _Compiled] = {}
        with ExitStack() as stack:
            # Captures never use flash attention, but asking for it keeps V in rows, which are cheap to gather.
            context = Context(
                model, cells=self._cells, sequences=_SEQUENCES + 1, threads=threads, exact=True, flash_attention=True
            )
            self._context = stack.enter_context(context)
            self._scheduler = stack.enter_context(Scheduler(context))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def batches(self, lines: Sequence[Line]) -> Iterator[tuple[list[int], Batch]]:
        """Packs the lines into batches, each with the numbers of its lines. Neighbours tend to stay together."""
        if self.model.is_recurrent:
            yield from self._equal_batches(lines)
            return
        members: list[int] = []
        for number, line in enumerate(lines):
            chosen = [lines[member] for member in members]
            if members and (len(members) == _SEQUENCES or len(pack_shared([*chosen, line]).tokens) > BATCH_CELLS):
                yield members, pack_shared(chosen, _CELL_STEP, _OUTPUT_STEP)
                members = []
            members.append(number)
        if members:
            yield members, pack_shared([lines[member] for member in members], _CELL_STEP, _OUTPUT_STEP)

    def _equal_batches(self, lines: Sequence[Line]) -> Iterator[tuple[list[int], Batch]]:
        waiting = sorted(range(len(lines)), key=lambda number: round_up(len(lines[number].tokens), _LENGTH_STEP))
        while waiting:
            length = round_up(len(lines[waiting[-1]].tokens), _LENGTH_STEP)
            count = min(max(BATCH_CELLS // length, 1), _SEQUENCES, len(waiting))
            members, waiting = waiting[-count:], waiting[:-count]
            yield members, pack_equal([lines[member] for member in members], length, count, 4 * _OUTPUT_STEP)

    def forward(self, batch: Batch, deltas: Deltas, pinned: Choices | None = None) -> Forward:
        """Sites that `deltas` lacks get zeros."""
        compiled = self._prepare(batch, deltas, pinned or {}, training=False)
        self._scheduler.run(compiled.program)
        streams = {site: stream.read(2) for site, stream in compiled.streams.items()}
        return Forward(compiled.logits.read(2), streams, compiled.read_routing())

    def step(self, batch: Batch, deltas: Deltas, targets: Targets, pinned: Choices | None = None) -> Step:
        compiled = self._prepare(batch, deltas, pinned or {}, training=True)
        for tensor, values in zip(compiled.targets, (targets.tokens, targets.probabilities, targets.weights), strict=True):
            compiled.graph.assign(tensor, values)
        self._scheduler.run(compiled.program)
        gradients = {site: gradient.read(2) for site, gradient in compiled.gradients.items()}
        return Step(gradients, targets.losses(compiled.given.read(2)), compiled.read_routing())

    def _prepare(self, batch: Batch, deltas: Deltas, pinned: Choices, *, training: bool) -> _Compiled:
        with Capture(self._context, batch, self.sites) as capture:
            key = (capture.topology, bool(pinned), training)
            try:
                compiled = self._compiled.pop(key, None) or _Compiled(
                    capture, self.sites, pinned=bool(pinned), training=training
                )
            except NoRuleError as op:
                raise InputError(
                    f"engraft cannot write to {self._architecture} models yet: it has no gradient for the op {op}. "
                    "The README lists the architectures that work."
                ) from None
            self._compiled[key] = compiled
            if len(self._compiled) > _KEPT_GRAPHS:
                del self._compiled[next(iter(self._compiled))]
            compiled.fill(capture, deltas, pinned)
        return compiled

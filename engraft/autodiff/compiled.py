"""A captured graph made ready to run, for every batch that has its topology."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.loss import NAMED, Targets, loss_gradient
from engraft.autodiff.purify import PureCopy
from engraft.autodiff.rules import RANKING
from engraft.autodiff.walker import backward
from engraft.llama.capture import Capture
from engraft.llama.scheduler import Program
from engraft.llama.tensor import Graph
from engraft.routing.choices import Choices, router_layer

Deltas = Mapping[str, np.ndarray]  # by site, [cells, width]; and an adapter's matrices, by their names


@dataclass(frozen=True)
class Feed:
    """What a run is given besides its batch. With `targets` it goes backwards too, and with `to_sites` no further
    than the highest site."""

    deltas: Deltas
    pinned: Choices
    targets: Targets | None = None
    to_sites: bool = False

    @property
    def form(self) -> tuple[bool, ...]:
        """Feeds of one form fit one graph."""
        return bool(self.pinned), self.targets is None, self.to_sites


class Compiled:
    """After a run, `routing` can be read, and either `logits` and `streams` or `given` and `gradients`."""

    def __init__(self, capture: Capture, sites: Sequence[str], feed: Feed, *, stock: bool, recompute: bool) -> None:
        self._graph = graph = Graph(12 * capture.size + 1024, accelerated=capture.accelerated)
        nodes = capture.nodes(graph)
        replacements = {
            leaf: graph.input(leaf.shape, leaf.type.replace("i64", "i32")).named(leaf.name)
            for leaf in capture.inputs(graph)
        }
        inputs = list(replacements.values())
        additions = {node.source(1).name: node for node in nodes if node.op == "ADD"}
        hooks = {site: additions[f"engram.{site}"] for site in sites}
        self._deltas = {site: replacements[hook.source(1)] for site, hook in hooks.items()}
        for leaf in (node.source(0) for node in nodes if node.op == "MUL_MAT"):
            if leaf.name.endswith((".lora_a", ".lora_b")) and leaf not in replacements:
                self._deltas[leaf.name] = replacements[leaf] = graph.input(leaf.shape)

        routers = {layer: node for node in nodes if not feed.to_sites and (layer := router_layer(node)) is not None}
        # The choices are a view of the ranking of all experts, so it is the ranking that pinning replaces.
        self._rankings = {
            layer: graph.input(node.storage.shape, "i32").named(RANKING)
            for layer, node in routers.items()
            if feed.pinned
        }
        replacements |= {routers[layer].storage: ranking for layer, ranking in self._rankings.items()}

        pure = PureCopy(graph, nodes, replacements, fast=not stock)
        self.routing = {layer: pure[node].apply("cont") for layer, node in routers.items()}
        if recompute and feed.targets is not None:
            graph.in_turn += self.routing.values()
            pure = PureCopy(graph, nodes, replacements, fast=not stock, earlier=pure)
        self.logits = pure[capture.logits(graph)]
        if feed.targets is None:
            self.streams = {site: pure[hook.source(0)].apply("cont") for site, hook in hooks.items()}
            results = [*([] if feed.to_sites else [self.logits]), *self.streams.values()]
        else:
            rows = self.logits.shape[1]
            self._targets = graph.input((NAMED, rows), "i32"), graph.input((NAMED, rows)), graph.input((1, rows))
            seed, self.given = loss_gradient(self.logits, *self._targets)
            found = backward(self.logits, seed, list(self._deltas.values()), stand_ins=pure.stand_ins)
            self.gradients = dict(zip(self._deltas, found, strict=True))
            results = [self.given, *self.gradients.values()]
        self.program = Program(graph, [*results, *self.routing.values()])
        filled = {source for node in self.program.nodes for source in node.sources} - {*self._deltas.values()}
        self._inputs = {number: copy for number, copy in enumerate(inputs) if copy in filled}

    def fill(self, capture: Capture, outputs: Sequence[int], feed: Feed) -> None:
        assign = self._graph.assign
        originals = capture.inputs(self._graph)
        for number, copy in self._inputs.items():
            assign(copy, originals[number].read())
        for site, tensor in self._deltas.items():
            assign(tensor, feed.deltas.get(site, np.zeros(1)))
        for layer, ranking in self._rankings.items():
            experts = feed.pinned[layer]
            experts = experts if len(experts) == ranking.shape[1] else experts[outputs]
            assign(ranking, np.pad(experts, ((0, 0), (0, ranking.shape[0] - experts.shape[1]))))
        if targets := feed.targets:
            for tensor, values in zip(self._targets, vars(targets).values(), strict=True):
                assign(tensor, values)

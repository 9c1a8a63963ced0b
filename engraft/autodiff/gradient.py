"""The gradient of a loss at a model's sites, computed by ggml on the weights that the engine holds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from engraft.autodiff.compiled import Compiled, Deltas, Feed
from engraft.autodiff.loss import Targets
from engraft.autodiff.walker import NoRuleError
from engraft.errors import InputError
from engraft.llama.batch import Batch, Line, pack_equal, pack_shared, round_up
from engraft.llama.capture import Capture
from engraft.llama.context import Context
from engraft.llama.devices import Device, describe
from engraft.llama.model import Model
from engraft.llama.scheduler import LARGEST_BUFFER, NoRoomError, Program, Scheduler, Share
from engraft.llama.tensor import Tensor
from engraft.routing.choices import Choices, for_every_cell

# The engine pads attention to 256 cells, and its cost grows with their square, so batches aim at just that many.
BATCH_CELLS = 256
_CELLS_A_SEQUENCE = 8  # at least, over a whole batch
_MOST_SEQUENCES = 255  # the engine's limit, less one for filler
_LENGTH_STEP = 4
_CELL_STEP = 32
_OUTPUT_STEP = 16
_KEPT_GRAPHS = 48
_LOSS_SCALE = 256.0  # of the heaviest output, which brings a model's gradients into F16's range
_SPARE = 0.9  # of a GPU's free memory; its back end takes some for itself

Name = TypeVar("Name")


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


class Differentiator(ExitStack):
    """Runs a model forwards and backwards with deltas added at its sites. The model must be loaded as trainable.

    With `stock`, it runs forwards on the engine's own kernels, which break near ties between experts as they do there.
    With `recompute`, a step keeps only the stream between the layers, and runs each again in the backward pass. A step
    that finds no room turns that on by itself. `batches` aims at `cells` cells, a multiple of 256.
    The matrices of an `adapter`, a LoRA in GGUF, are variables too: their values go among the deltas, by their names.
    """

    def __init__(
        self,
        model: Model,
        architecture: str,
        sites: Sequence[str],
        *,
        longest: int = 0,
        threads: int | None = None,
        stock: bool = False,
        recompute: bool = False,
        cells: int = BATCH_CELLS,
        adapter: Path | None = None,
    ) -> None:
        super().__init__()
        self._options = {"stock": stock, "recompute": recompute}
        self.model, self.sites = model, tuple(sites)
        self._architecture = architecture
        self.cells, self._sequences = cells, min(cells // _CELLS_A_SEQUENCE, _MOST_SEQUENCES)
        self._loss_scale = _LOSS_SCALE
        self._compiled: dict[tuple[int, tuple[bool, ...]], Compiled] = {}
        with ExitStack() as stack:
            # Captures never use flash attention, but asking for it keeps V in rows, which are cheap to gather.
            context = Context(
                model,
                cells=round_up(max(longest, cells), BATCH_CELLS),
                sequences=self._sequences + 1,
                threads=threads,
                exact=True,
                flash_attention=True,
                captures_only=True,
            )
            self._context = stack.enter_context(context)
            if adapter:
                context.attach_adapter(adapter)
            self._scheduler = stack.enter_context(Scheduler(context))
            self.push(stack.pop_all())

    def batches(self, lines: Sequence[Line], cells: int | None = None) -> Iterator[tuple[list[int], Batch]]:
        """Packs the lines into batches, each with the numbers of its lines. Neighbours tend to stay together.

        With `cells`, they aim at fewer than usual.
        """
        cells = min(cells or self.cells, self.cells)
        if self.model.is_recurrent or self._architecture.startswith("deepseek4"):  # its compressor has a state too
            yield from self._equal_batches(lines, cells)
            return
        members: list[int] = []
        for number, line in enumerate(lines):
            chosen = [lines[member] for member in members]
            if members and (len(members) == self._sequences or _overflow([*chosen, line], cells)):
                yield members, pack_shared(chosen, _CELL_STEP, _OUTPUT_STEP)
                members = []
            members.append(number)
        if members:
            yield members, pack_shared([lines[member] for member in members], _CELL_STEP, _OUTPUT_STEP)

    def _equal_batches(self, lines: Sequence[Line], cells: int) -> Iterator[tuple[list[int], Batch]]:
        """Lengths are rounded to a few, since each shape of batch has a graph of its own to compile."""
        lengths = [round_up(n := len(line.tokens), max(1 << n.bit_length() >> 3, _LENGTH_STEP)) for line in lines]
        waiting = sorted(range(len(lines)), key=lengths.__getitem__)
        while waiting:
            length = lengths[waiting[-1]]
            count = min(max(cells // length, 1), self._sequences, 1 << (len(waiting) - 1).bit_length())
            members, waiting = waiting[-count:], waiting[:-count]
            yield members, pack_equal([lines[member] for member in members], length, count, 4 * _OUTPUT_STEP)

    def streams(self, batch: Batch, deltas: Deltas | None = None) -> dict[str, np.ndarray]:
        """What each site holds before its deltas are added, as [cells, width]. Nothing above the last site is run."""
        return _read(self._run(batch, Feed(deltas or {}, {}, to_sites=True)).streams)

    def forward(self, batch: Batch, deltas: Deltas, pinned: Choices | None = None) -> Forward:
        """Run a batch. Sites that `deltas` lacks get zeros, and `pinned` experts replace the routers' choices."""
        compiled = self._run(batch, Feed(deltas, pinned or {}))
        return Forward(compiled.logits.read(2), _read(compiled.streams), _routing(compiled, batch))

    def step(self, batch: Batch, deltas: Deltas, targets: Targets, pinned: Choices | None = None) -> Step:
        """Run a batch forwards and backwards."""
        while True:
            scale = self._scale(targets)
            scaled = replace(targets, weights=targets.weights * scale)
            compiled = self._run(batch, Feed(deltas, pinned or {}, scaled))
            gradients = _read(compiled.gradients)
            can_shrink = self.model.gpu_layers and self._loss_scale >= 1
            if not can_shrink or all(np.isfinite(gradient.sum()) for gradient in gradients.values()):
                break
            self._loss_scale /= 16
        for gradient in gradients.values() if scale != 1 else ():
            gradient /= scale
        return Step(gradients, targets.losses(compiled.given.read(2)), _routing(compiled, batch))

    def _scale(self, targets: Targets) -> float:
        """A device may multiply in F16, where small gradients vanish. A power of two changes nothing else."""
        heaviest = float(np.abs(targets.weights).max(initial=0))
        scales = self.model.gpu_layers and 0 < heaviest < math.inf
        return self._loss_scale / 2.0 ** math.ceil(math.log2(heaviest)) if scales else 1.0

    def needs(self, batch: Batch, targets: Targets) -> tuple[int, bool]:
        """The bytes of this machine's memory that a step would take, and whether the rest fits the devices."""
        shares = self.shares(batch, targets)
        own = sum(share.total for device, share in shares.items() if device.kind != "gpu")
        return own, all(
            share.total <= _SPARE * device.free and not (share.has_limit and share.largest_buffer > LARGEST_BUFFER)
            for device, share in shares.items()
            if device.kind in ("gpu", "integrated gpu")
        )

    def shares(self, batch: Batch, targets: Targets) -> dict[Device, Share]:
        """What a step would take on each device."""
        return {describe(at): share for at, share in self._scheduler.needs(self._program(batch, targets)).items()}

    def lacking_ops(self, batch: Batch, targets: Targets) -> dict[str, int]:
        """How many nodes of each op in a step would fall back to the CPU."""
        return self._scheduler.lacking_ops(self._program(batch, targets))

    def moved_weights(self, batch: Batch, targets: Targets) -> list[str]:
        """The weights that a step would copy between devices."""
        return self._scheduler.moved_weights(self._program(batch, targets))

    def _program(self, batch: Batch, targets: Targets) -> Program:
        return self._filled(batch, Feed({}, {}, targets)).program

    def _run(self, batch: Batch, feed: Feed) -> Compiled:
        try:
            self._scheduler.run((compiled := self._filled(batch, feed)).program)
        except NoRoomError:
            if self._options["recompute"] or feed.targets is None:
                raise
            self._options["recompute"] = True
            self._compiled.clear()
            return self._run(batch, feed)
        return compiled

    def _filled(self, batch: Batch, feed: Feed) -> Compiled:
        with Capture(self._context, batch, self.sites) as capture:
            key = (capture.topology, feed.form)
            try:
                compiled = self._compiled.pop(key, None) or Compiled(capture, self.sites, feed, **self._options)
            except NoRuleError as op:
                raise InputError(
                    f"engraft cannot write to {self._architecture} models yet: it has no gradient for the op {op}. "
                    "docs/models.md lists the architectures that work."
                ) from None
            self._compiled[key] = compiled
            if len(self._compiled) > _KEPT_GRAPHS:
                del self._compiled[next(iter(self._compiled))]
            compiled.fill(capture, batch.outputs, feed)
        return compiled


def _overflow(lines: Sequence[Line], cells: int) -> bool:
    return sum(len(line.tokens) for line in lines) > cells and len(pack_shared(lines).tokens) > cells


def _routing(compiled: Compiled, batch: Batch) -> Choices:
    return {layer: for_every_cell(experts, batch) for layer, experts in _read(compiled.routing).items()}


def _read(tensors: Mapping[Name, Tensor]) -> dict[Name, np.ndarray]:
    return {name: tensor.read(2) for name, tensor in tensors.items()}

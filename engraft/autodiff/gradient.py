"""The gradient of a loss at a model's sites, computed by ggml on the weights that the engine holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from engraft.autodiff.compiled import Compiled, Deltas, Feed
from engraft.autodiff.loss import Targets
from engraft.autodiff.walker import NoRuleError
from engraft.errors import InputError
from engraft.routing.choices import Choices, for_every_cell
from engraft.runtime.batch import Batch, Line, pack_equal, pack_shared, round_up
from engraft.runtime.capture import Capture
from engraft.runtime.context import Context
from engraft.runtime.devices import describe
from engraft.runtime.model import Model
from engraft.runtime.scheduler import Scheduler
from engraft.runtime.tensor import Tensor

# The engine pads attention to 256 cells, and its cost grows with their square, so batches aim at just that many.
BATCH_CELLS = 256
_SEQUENCES = 32
_LENGTH_STEP = 4
_CELL_STEP = 32
_OUTPUT_STEP = 16
_KEPT_GRAPHS = 48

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


class Differentiator:
    """Runs a model forwards and backwards with deltas added at its sites. The model must be loaded as trainable.

    With `stock`, it runs forwards on the engine's own kernels, which break near ties between experts as they do there.
    With `recompute`, a step keeps only the stream between the layers, and runs each again on the way back.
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
    ) -> None:
        self._options = {"stock": stock, "recompute": recompute}
        self.model, self.sites = model, tuple(sites)
        self._architecture = architecture
        self._cells = round_up(max(longest, 1), BATCH_CELLS)
        self._compiled: dict[tuple[int, tuple[bool, ...]], Compiled] = {}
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

    def scheduler(self) -> Scheduler:
        """Another one on the same back ends, for other graphs. Close it before this is closed."""
        return Scheduler(self._context)

    def batches(self, lines: Sequence[Line]) -> Iterator[tuple[list[int], Batch]]:
        """Packs the lines into batches, each with the numbers of its lines. Neighbours tend to stay together."""
        if self.model.is_recurrent or self._architecture.startswith("deepseek4"):  # its compressor has a state too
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
            count = min(max(BATCH_CELLS // length, 1), _SEQUENCES, 1 << (len(waiting) - 1).bit_length())
            members, waiting = waiting[-count:], waiting[:-count]
            yield members, pack_equal([lines[member] for member in members], length, count, 4 * _OUTPUT_STEP)

    def streams(self, batch: Batch, deltas: Deltas | None = None) -> dict[str, np.ndarray]:
        """What each site holds before its deltas are added, as [cells, width]. Nothing above the last site is run."""
        return _read(self._run(batch, Feed(deltas or {}, {}, to_sites=True)).streams)

    def forward(
        self, batch: Batch, deltas: Deltas, pinned: Choices | None = None, first_stream: np.ndarray | None = None
    ) -> Forward:
        """Sites that `deltas` lacks get zeros. `first_stream` is as for `step`."""
        compiled = self._run(batch, Feed(deltas, pinned or {}, None, first_stream))
        return Forward(compiled.logits.read(2), _read(compiled.streams), _routing(compiled, batch))

    def step(
        self,
        batch: Batch,
        deltas: Deltas,
        targets: Targets,
        pinned: Choices | None = None,
        first_stream: np.ndarray | None = None,
    ) -> Step:
        """No delta changes the first site's stream. If it is given, the layers below it are not run or reported."""
        compiled = self._run(batch, Feed(deltas, pinned or {}, targets, first_stream))
        return Step(_read(compiled.gradients), targets.losses(compiled.given.read(2)), _routing(compiled, batch))

    def needs(self, batch: Batch, targets: Targets) -> tuple[int, bool]:
        """The bytes of this machine's memory that a step would take, and whether the rest fits the devices."""
        needed = self._scheduler.needs(self._filled(batch, Feed({}, {}, targets)).program)
        devices = [(describe(pointer), size) for pointer, size in needed.items()]
        own = sum(size for device, size in devices if device.kind != "gpu")
        return own, all(size <= device.free for device, size in devices if device.kind == "gpu")

    def lacking_ops(self, batch: Batch, targets: Targets) -> dict[str, int]:
        return self._scheduler.lacking_ops(self._filled(batch, Feed({}, {}, targets)).program)

    def _run(self, batch: Batch, feed: Feed) -> Compiled:
        self._scheduler.run((compiled := self._filled(batch, feed)).program)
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


def _routing(compiled: Compiled, batch: Batch) -> Choices:
    return {layer: for_every_cell(experts, batch) for layer, experts in _read(compiled.routing).items()}


def _read(tensors: Mapping[Name, Tensor]) -> dict[Name, np.ndarray]:
    return {name: tensor.read(2) for name, tensor in tensors.items()}

"""One open model, with the threads, devices, limits and progress callback of the command that uses it."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from engraft.autodiff.gradient import BATCH_CELLS, Differentiator
from engraft.autodiff.self_test import require_sound_devices
from engraft.errors import InputError
from engraft.files import PathLike
from engraft.llama.build import build_engine
from engraft.llama.devices import ANY, Hardware, accelerators, fitted
from engraft.llama.info import ModelInfo, read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.overlay.origin import describe_origin, mapped, model_for
from engraft.overlay.overlay import Origin, Overlay
from engraft.progress import Progress, Update, silent


@dataclass(frozen=True)
class Resources:
    """What a command may use. `memory` is in bytes, by default what is free. `deadline` is on the monotonic clock."""

    progress: Progress = silent
    threads: int | None = None
    hardware: Hardware = ANY
    memory: int | None = None
    deadline: float = math.inf

    @classmethod
    def of(
        cls,
        progress: Progress,
        threads: int | None = None,
        gpu_layers: int | None = None,
        max_memory: int | None = None,
        max_time: float | None = None,
        **placed: Any,
    ) -> Self:
        """Check a public function's `Devices` and limits, and start its clock. Raises InputError for a bad one."""
        if max_time is not None and not max_time > 0:
            raise InputError(f"--max-time is {max_time:g} seconds. Give more than 0.")
        deadline = time.monotonic() + (max_time or math.inf)
        return cls(progress, threads, Hardware.of(gpu_layers, **placed), max_memory, deadline)

    @property
    def time_is_up(self) -> bool:
        return time.monotonic() >= self.deadline

    def warn(self, note: str) -> None:
        self.progress(Update(None, note=note))


def placement(model: ModelInfo, hardware: Hardware) -> Hardware:
    """Return where a model's weights go: where the user put them, and otherwise so that they fit the devices."""
    devices = accelerators(hardware)
    return fitted(hardware, devices, model.weights, model.layers) if devices else hardware


class Session(ExitStack):
    """The model at a path or hub `name`. It is loaded on first use, and closed with whatever else was entered.

    A `trainable` model keeps its file's layout, as the gradient needs; any other may be repacked for speed.
    """

    def __init__(self, name: PathLike, resources: Resources, *, trainable: bool = True) -> None:
        super().__init__()
        self.name, self.resources, self._trainable = name, resources, trainable
        self.info = read_model_info(resolve_model(name, resources.progress))
        self.recompute = False  # the layers in the backward pass, which trades time for memory and changes no result
        self.cells = BATCH_CELLS  # of a batch
        self._tested = False

    @classmethod
    def for_overlay(
        cls, overlay: Overlay, path: Path, model: PathLike | None, resources: Resources, *, trainable: bool = True
    ) -> Self:
        """Open the given model, or else the overlay's own. Raises InputError unless the file at `path` fits it."""
        found = model_for(overlay.origin, path, model, resources.progress).path
        session = cls(found, resources, trainable=trainable)
        session.name = model or overlay.origin.hub or found
        return session

    @cached_property
    def model(self) -> Model:
        build_engine(tools=False, progress=self.resources.progress)
        hardware = placement(self.info, self.resources.hardware)
        return self.enter_context(Model(self.info.path, trainable=self._trainable, hardware=hardware))

    def origin(self, overlay: Path) -> Origin:
        """Describe this model for an overlay that will be saved at that path."""
        with mapped(self.info.path, self.resources.progress) as model:
            return describe_origin(self.name, self.info, model, overlay)

    def differentiator(self, sites: Sequence[str], longest: int) -> Differentiator:
        """Open the model's gradient at these sites, for texts of up to `longest` tokens. The caller closes it.

        Raises EngineError if this is the model's first use of a device, and the device disagrees with the CPU.
        """
        architecture, threads = self.info.architecture, self.resources.threads
        if not self._tested:
            require_sound_devices(self.model, self.info, sites, threads, self.resources.progress)
            self._tested = True
        return Differentiator(
            self.model,
            architecture,
            sites,
            longest=longest,
            threads=threads,
            recompute=self.recompute,
            cells=self.cells,
        )

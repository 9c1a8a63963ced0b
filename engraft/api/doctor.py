"""What the engine can use on this machine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.files import PathLike
from engraft.loading.sources import resolve_model
from engraft.methods.registry import default_config
from engraft.model.info import ModelInfo, read_model_info
from engraft.progress import Progress, silent
from engraft.runtime.batch import Line
from engraft.runtime.build import build_engine
from engraft.runtime.context import default_threads
from engraft.runtime.devices import Hardware, accelerators, local_devices
from engraft.runtime.host import free_memory, suitable_backend
from engraft.runtime.model import Model
from engraft.runtime.tensor import has_kernel


def doctor(
    model: PathLike | None = None,
    *,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    progress: Progress = silent,
) -> dict[str, Any]:
    """The engine's back end, its devices and their memory in bytes. With a model, also how many of its layers go onto
    them, and the ops of a training step that they lack, which fall back to the CPU."""
    hardware = Hardware.of(gpu_layers, rpc)
    info = None if model is None else read_model_info(resolve_model(model, progress))
    folder = build_engine(tools=False, progress=progress)
    devices = {device.pointer: device for device in (*local_devices(), *accelerators(hardware))}
    return {
        "engine": str(folder),
        "backend": folder.parent.name,
        "suitable_backend": suitable_backend(),
        "threads": default_threads(),
        "integer_kernels": has_kernel("narrow"),
        "free_memory": free_memory(),
        "devices": [{key: value for key, value in vars(d).items() if key != "pointer"} for d in devices.values()],
        "model": info and _placement(info, hardware),
    }


def _placement(info: ModelInfo, hardware: Hardware) -> dict[str, Any]:
    with (
        Model(info.path, trainable=True, hardware=hardware, size=info.size) as model,
        Differentiator(model, info.architecture, default_config(info, None, 0).sites) as differentiator,
    ):
        ((_, batch),) = differentiator.batches([Line(tuple(range(32)), (31,))])
        nothing = np.zeros(len(batch.outputs), np.int32)
        lacking = differentiator.lacking_ops(batch, Targets.certain(nothing, nothing, model.vocabulary_size))
        offloaded = min(model.gpu_layers, info.layers)
        return {"name": info.name, "layers": info.layers, "gpu_layers": offloaded, "ops_on_cpu": lacking}

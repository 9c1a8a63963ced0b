"""What the engine can use on this machine."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from engraft.api.demo import DEMO_FILES
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.autodiff.self_test import hint, run_self_test
from engraft.files import PathLike
from engraft.llama.batch import Line
from engraft.llama.build import build_engine
from engraft.llama.context import default_threads
from engraft.llama.devices import Hardware, Overrides, accelerators, is_expert, layer_of, local_devices
from engraft.llama.host import free_memory, possible_backends, suitable_backend
from engraft.llama.info import ModelInfo, read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.llama.tensor import has_kernel
from engraft.methods.registry import default_config
from engraft.progress import Progress, silent
from engraft.session import placement


def doctor(
    model: PathLike | None = None,
    *,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    self_test: bool = False,
    progress: Progress = silent,
    **overrides: Unpack[Overrides],
) -> dict[str, Any]:
    """Describe the engine's back end, its devices and their memory in bytes.

    With a `model`, also say which of its weights go onto them, and which ops of a training step fall back to the
    CPU. With `self_test`, "agrees" says whether their logits and gradient match the CPU's, on that model or else on
    the bundled one, and "self_test" has the errors. Raises InputError for a bad model or RPC server.
    """
    hardware = Hardware.of(gpu_layers, rpc, **overrides)
    name = model or (DEMO_FILES / "model.gguf" if self_test else None)
    info = None if name is None else read_model_info(resolve_model(name, progress))
    folder = build_engine(tools=False, progress=progress)
    devices = {device.pointer: device for device in (*local_devices(), *accelerators(hardware))}
    found = {
        "engine": str(folder),
        "backend": folder.parent.name,
        "suitable_backend": suitable_backend(),
        "missing_compilers": {backend: compiler for backend, compiler in possible_backends().items() if compiler},
        "threads": default_threads(),
        "integer_kernels": has_kernel("narrow"),
        "free_memory": free_memory(),
        "devices": [{key: value for key, value in vars(d).items() if key != "pointer"} for d in devices.values()],
        "model": None,
    }
    if info is None:
        return found
    sites = default_config(info, None, 0).sites
    with Model(info.path, trainable=True, hardware=placement(info, hardware)) as loaded:
        found["model"] = _placement(loaded, info, sites)
        if self_test:
            result = run_self_test(loaded, info, sites, None, progress)
            details = vars(result) | {"faults": result.faults, "hint": None if result.agrees else hint(loaded)}
            found |= {"agrees": result.agrees, "self_test": details}
    return found


def _placement(model: Model, info: ModelInfo, sites: Sequence[str]) -> dict[str, Any]:
    with Differentiator(model, info.architecture, sites) as differentiator:
        ((_, batch),) = differentiator.batches([Line(tuple(range(32)), (31,))])
        nothing = np.zeros(len(batch.outputs), np.int32)
        lacking = differentiator.lacking_ops(batch, Targets.certain(nothing, nothing, model.vocabulary_size))
    weights, offloaded = info.weights, min(model.gpu_layers, info.layers + 1)
    on_cpu = {name for name in weights if not offloaded or model.hardware.is_on_cpu(name, info.layers)}
    experts = {layer_of(name, info.layers) for name in on_cpu if is_expert(name)}
    return {
        "name": info.name,
        "layers": info.layers,
        "gpu_layers": min(offloaded, info.layers),
        "cpu_experts": sorted(layer for layer in experts if layer > info.layers - offloaded),
        "gpu_bytes": sum(size for name, size in weights.items() if name not in on_cpu),
        "cpu_bytes": sum(weights[name] for name in on_cpu),
        "ops_on_cpu": lacking,
    }

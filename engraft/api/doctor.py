"""What the engine can use on this machine."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from engraft.api.demo import DEMO_FILES
from engraft.api.write import plan_write
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.autodiff.self_test import ggml_switches, hint, run_self_test
from engraft.errors import EngraftError
from engraft.files import PathLike
from engraft.llama.batch import Line
from engraft.llama.build import build_engine
from engraft.llama.context import default_threads
from engraft.llama.devices import Devices, accelerators, is_expert, layer_of, local_devices
from engraft.llama.host import free_memory, possible_backends, suitable_backend
from engraft.llama.info import ModelInfo
from engraft.llama.model import Model
from engraft.llama.source import PIN, recipe_digest
from engraft.llama.tensor import has_kernel
from engraft.methods.registry import default_config
from engraft.progress import Progress, silent
from engraft.session import Resources, Session


def doctor(
    model: PathLike | None = None, *, self_test: bool = False, progress: Progress = silent, **devices: Unpack[Devices]
) -> dict[str, Any]:
    """Describe the engine's back end, its devices and their memory in bytes.

    With a `model`, also say which of its weights go onto them and which ops of a training step fall back to the CPU,
    and under "write" forecast the graft of the demo's facts. With `self_test`, "agrees" says whether their logits and
    gradient match the CPU's, on that model or else on the bundled one, and "self_test" has the errors.

    Raises InputError for a bad model or RPC server.
    """
    resources = Resources.of(progress, **devices)
    name = model or (DEMO_FILES / "model.gguf" if self_test else None)
    session = None if name is None else Session(name, resources)
    folder = build_engine(tools=False, progress=progress)
    seen = {device.pointer: device for device in (*local_devices(), *accelerators(resources.hardware))}
    found = {
        "versions": f"engraft {version('engraft-overlay')}, llama.cpp {PIN['commit'][:9]}, patches {recipe_digest()}",
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "switches": ggml_switches(),
        "engine": str(folder),
        "backend": folder.parent.name,
        "suitable_backend": suitable_backend(),
        "missing_compilers": {backend: compiler for backend, compiler in possible_backends().items() if compiler},
        "threads": resources.threads or default_threads(),
        "integer_kernels": has_kernel("narrow"),
        "free_memory": free_memory(),
        "devices": [{key: value for key, value in vars(d).items() if key != "pointer"} for d in seen.values()],
        "model": None,
    }
    if session is None:
        return found
    with session:
        info, sites = session.info, default_config(session.info, None, 0).sites
        found["model"] = _placement(session.model, info, sites)
        if self_test:
            result = run_self_test(session.model, info, sites, resources.threads, progress)
            details = vars(result) | {"faults": result.faults, "hint": None if result.agrees else hint(session.model)}
            found |= {"agrees": result.agrees, "self_test": details}
        if model and found.get("agrees", True):
            try:
                plan = plan_write(DEMO_FILES / "facts.jsonl", session, Path("out.ovl"), method="graft")
                found["write"] = vars(plan.forecast(session))
            except EngraftError as error:
                resources.warn(f"A write that trains would fail: {error}")
    return found


def _placement(model: Model, info: ModelInfo, sites: Sequence[str]) -> dict[str, Any]:
    with Differentiator(model, info.architecture, sites) as differentiator:
        ((_, batch),) = differentiator.batches([Line(tuple(range(32)), (31,))])
        lacking = differentiator.lacking_ops(batch, Targets.of_batch([], batch, model.vocabulary_size))
    weights, offloaded = info.weights, min(model.gpu_layers, info.layers + 1)
    on_cpu = {name for name in weights if not offloaded or model.hardware.is_on_cpu(name, info.layers)}
    experts = {layer_of(name, info.layers) for name in on_cpu if is_expert(name)}
    return {
        **{name: getattr(info, name) for name in ("name", "architecture", "quantisation", "layers")},
        "gpu_layers": min(offloaded, info.layers),
        "cpu_experts": sorted(layer for layer in experts if layer > info.layers - offloaded),
        "gpu_bytes": sum(size for name, size in weights.items() if name not in on_cpu),
        "cpu_bytes": sum(weights[name] for name in on_cpu),
        "ops_on_cpu": lacking,
    }

"""Checks a model's devices against the CPU before they are first trained on, and remembers those that passed."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from engraft.autodiff.agreement import Agreement, compare_with_cpu
from engraft.errors import EngineError, EngraftError
from engraft.files import cache_folder, make_folder
from engraft.llama.info import ModelInfo
from engraft.llama.model import Model
from engraft.llama.source import recipe_digest
from engraft.progress import Progress, Update

SKIP = "ENGRAFT_SKIP_SELF_TEST"
_SWITCH_PREFIXES = ("GGML_VK", "GGML_CUDA", "GGML_METAL")
_VULKAN_SWITCHES = ("GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2", "GGML_VK_DISABLE_F16")  # mildest first


def run_self_test(
    model: Model, info: ModelInfo, sites: Sequence[str], threads: int | None, progress: Progress
) -> Agreement:
    """Compare the model's devices with the CPU, and note the outcome in the user's cache."""
    progress(Update("Checking the device against the CPU"))
    found, record = compare_with_cpu(model, info, sites, threads), _record(model, info)
    with contextlib.suppress(OSError, EngraftError):  # without a record, the test is only run again
        if found.agrees and model.gpu_layers:
            make_folder(record.parent)
            record.touch()
        else:
            record.unlink(missing_ok=True)
    return found


def require_sound_devices(
    model: Model, info: ModelInfo, sites: Sequence[str], threads: int | None, progress: Progress
) -> None:
    """Run the self-test unless these devices have passed it with this model. Raises EngineError if they fail."""
    if not model.gpu_layers or os.environ.get(SKIP) or _record(model, info).exists():
        return
    if faults := run_self_test(model, info, sites, threads, progress).faults:
        names = ", ".join(device.description for device in model.devices)
        raise EngineError(f"{names} disagrees with the CPU on {info.name} ({'; '.join(faults)}). {hint(model)}")


def hint(model: Model) -> str:
    """Say what to try next for devices that failed."""
    if not model.gpu_layers:
        return "The engine may be miscompiled: remove its folder, and build it with another compiler."
    untried = [name for name in _VULKAN_SWITCHES if name not in os.environ]
    if untried and any(device.name.startswith("Vulkan") for device in model.devices):
        return f"Some Vulkan drivers multiply wrongly: set {untried[0]}=1 for writing and serving, and try again."
    return f"Update the driver, try another back end, or use --gpu-layers 0. {SKIP}=1 trains on it regardless."


def ggml_switches() -> dict[str, str]:
    """Return the environment's variables that change what a GPU computes."""
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith(_SWITCH_PREFIXES)}


def _record(model: Model, info: ModelInfo) -> Path:
    """Another engine, device, file, placement or switch of ggml's needs a test of its own."""
    switches = list(ggml_switches().items())
    devices = [(device.name, device.description) for device in model.devices]
    placed = min(model.gpu_layers, info.layers + 1), model.hardware.overrides
    described = repr((recipe_digest(), devices, placed, switches, info.quantisation, model.fingerprint()))
    return cache_folder() / "self-tests" / hashlib.sha256(described.encode()).hexdigest()[:16]

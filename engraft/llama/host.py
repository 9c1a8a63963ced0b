"""This machine's memory, and the back end that suits it."""

import os
import resource
import shutil
import sys
from pathlib import Path

DEVICE_FILES = Path("/dev")
_GPU_BACKENDS = {"cuda": ("nvidiactl", "nvcc"), "vulkan": ("dri/renderD*", "glslc"), "rocm": ("kfd", "hipcc")}


def free_memory() -> int:
    """The bytes that this process could still take, within its container's limit if it has one."""
    free = _fields("/proc/meminfo").get("MemAvailable:", 0) << 10 or os.sysconf("SC_PHYS_PAGES") * os.sysconf(
        "SC_PAGE_SIZE"
    )
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.is_file() and (most := limit.read_text().strip()).isdecimal():
        return min(free, int(most) - _fields(limit.with_name("memory.stat")).get("anon", 0))
    return free


def own_memory() -> int:
    """The bytes that this process holds, apart from mapped files such as the model, which the system can drop."""
    return _fields("/proc/self/status").get("RssAnon:", 0) << 10 or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compiler_path() -> str:
    """PATH, and after it the folders where the GPU toolkits put their compilers without adding them to it."""
    return os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin", "/opt/cuda/bin", "/opt/rocm/bin"])


def possible_backends() -> dict[str, str | None]:
    """The back ends for which this machine has a device, best first, each with the compiler that it lacks, if any."""
    if sys.platform == "darwin":
        return {"metal": None}
    return {
        backend: None if shutil.which(compiler, path=compiler_path()) else compiler
        for backend, (device, compiler) in _GPU_BACKENDS.items()
        if any(DEVICE_FILES.glob(device))
    }


def suitable_backend() -> str:
    """The first for which there are both a device and a compiler."""
    return next((backend for backend, lacking in possible_backends().items() if not lacking), "cpu")


def _fields(path: str | Path) -> dict[str, int]:
    lines = Path(path).read_text(errors="replace").splitlines() if Path(path).is_file() else []
    return {words[0]: int(words[1]) for words in map(str.split, lines) if words[1:] and words[1].isdecimal()}

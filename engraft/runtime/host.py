"""This machine's memory, and the back end that suits it."""

import os
import resource
import shutil
import sys
from pathlib import Path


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


def suitable_backend() -> str:
    """The first for which there are both a device and a compiler."""
    if sys.platform == "darwin":
        return "metal"
    if shutil.which("nvcc") and Path("/dev/nvidiactl").exists():
        return "cuda"
    if shutil.which("glslc") and any(Path("/dev/dri").glob("renderD*")):
        return "vulkan"
    return "rocm" if shutil.which("hipcc") and Path("/dev/kfd").exists() else "cpu"


def _fields(path: str | Path) -> dict[str, int]:
    lines = Path(path).read_text(errors="replace").splitlines() if Path(path).is_file() else []
    return {words[0]: int(words[1]) for words in map(str.split, lines) if words[1:] and words[1].isdecimal()}

"""A process's peak memory."""

from pathlib import Path


def peak_megabytes(process: int | str = "self") -> int:
    """getrusage would also count what the parent held when it forked."""
    status = Path(f"/proc/{process}/status").read_text()
    return next((int(line.split()[1]) // 1024 for line in status.splitlines() if line.startswith("VmHWM")), 0)

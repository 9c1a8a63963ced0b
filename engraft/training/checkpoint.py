"""Training's state on disk, from which the same command goes on after an interruption."""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from engraft.files import replacing
from engraft.progress import Progress, Update

SECONDS_BETWEEN_SAVES = 60


class Checkpoint:
    """A file of training state beside `output`. One that other `inputs` made, or that is damaged, is ignored."""

    def __init__(self, output: Path, inputs: object, progress: Progress) -> None:
        self._path, self._progress = output.with_name(f"{output.name[:50]}.checkpoint"), progress
        self._inputs, self._saved_at = repr(inputs).encode(errors="backslashreplace"), time.monotonic()
        self._identity = ""

    def resume(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Any] | None:
        """Load a saved state into the arrays, which hold their starting values, and return its notes if it exists."""
        self._identity = _digest(self._inputs, arrays)
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                header, saved = file.metadata() or {}, {name: file.get_tensor(name) for name in arrays}
        except (OSError, safetensors.SafetensorError):
            return None
        if header.get("digest") != _digest((self._identity + header.get("notes", "")).encode(), saved):
            return None
        for name, array in arrays.items():
            array[...] = saved[name]
        self._progress(Update(None, note=f"Going on from {self._path}"))
        return dict(json.loads(header["notes"]))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any]) -> None:
        text = json.dumps(notes)
        header = {"notes": text, "digest": _digest((self._identity + text).encode(), arrays)}
        with replacing(self._path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(dict(arrays), header))
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def _digest(start: bytes, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(start)
    for name, array in arrays.items():
        digest.update(f"{name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()

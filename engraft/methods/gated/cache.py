"""Keeps arrays that are the same for every write with a model in the user's cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from engraft.files import cache_folder, make_folder, replacing

Arrays = dict[str, np.ndarray]


def cache_file(kind: str, identity: object) -> Path:
    """The `identity` is all that the arrays depend on, and its repr must be the same in every process."""
    return cache_folder() / kind / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.safetensors"


def cached(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """Return the file's arrays. If it is missing or damaged, they are computed and saved."""
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError):
        arrays = compute()
    make_folder(path.parent)
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays))
    return arrays

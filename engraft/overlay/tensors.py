"""Checks on what an overlay's file holds. They raise ValueError, which the readers report as damage."""

from collections.abc import Mapping

import numpy as np

from engraft.overlay.overlay import MAX_KEY_LENGTH, Key

ADDRESSES, DELTAS = ("int32",), ("float16", "float32")


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def checked(tensors: Mapping[str, np.ndarray], name: str, dimensions: int, dtypes: tuple[str, ...]) -> np.ndarray:
    """Return a tensor that has one of these types, is not empty, and is finite."""
    values = tensors[name]
    require(values.dtype.name in dtypes, f"{name!r} has the wrong type")
    require(values.ndim == dimensions and values.size, f"{name!r} has the wrong shape")
    require(np.isfinite(values).all(), f"{name!r} holds a NaN or an infinity")
    return values


def unpadded(padded: np.ndarray) -> list[Key]:
    """Return n-grams from rows that are padded on the left with -1."""
    keys = [tuple(key[key.count(-1) :]) for key in padded.tolist()]
    require(padded.shape[1] <= MAX_KEY_LENGTH and all(key and min(key) >= 0 for key in keys), "a key is malformed")
    return keys

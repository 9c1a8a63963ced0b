"""A trained reader, and its file: safetensors, with the rest as JSON in the header."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from engraft.errors import InputError
from engraft.files import cache_folder, replacing, require_size
from engraft.memory.reader.features import AXES, COUNTS
from engraft.memory.reader.pointer import Weights, shapes

VERSION = 2
SHIPPED = Path(__file__).with_name("shipped")

_KEY = "engraft.reader"
_LARGEST = 1 << 28
_FOR_GATES = ("site", "size", "copying")  # in format 1, beside the arrays "gates.…"


@dataclass(frozen=True, eq=False)
class Reader:
    """A trained reader. `model` and `embedder` are the labels of those that it was trained with, if any.

    `mean` and `axes` shorten the model's embeddings.
    """

    model: str
    model_name: str
    embedder: str
    recipe: dict[str, Any]
    mean: np.ndarray
    axes: np.ndarray
    pointer: Weights

    @property
    def meaning_width(self) -> int:
        return int(self.pointer["in"].shape[1]) - COUNTS - AXES


def trained_reader_file(model: str) -> Path:
    """Where `train` puts the reader for the model with that label, unless told otherwise."""
    return cache_folder() / "readers" / f"{model}.reader"


def find_reader(model: str) -> Path | None:
    return next(filter(Path.is_file, (trained_reader_file(model), SHIPPED / f"{model}.reader")), None)


def save_reader(reader: Reader, path: Path) -> None:
    tensors = {"mean": reader.mean, "axes": reader.axes}
    tensors |= {f"pointer.{name}": weights for name, weights in reader.pointer.items()}
    rest = {name: value for name, value in vars(reader).items() if name not in ("mean", "axes", "pointer")}
    header = {_KEY: json.dumps({"version": VERSION, **rest})}
    with replacing(path) as temporary:
        halves = {name: np.ascontiguousarray(values, np.float16) for name, values in tensors.items()}
        temporary.write_bytes(safetensors.numpy.save(halves, header))


def load_reader(path: Path) -> Reader:
    require_size(path, _LARGEST, "a reader")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            rest = json.loads(file.metadata()[_KEY])
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
        if (version := rest.pop("version")) not in (1, VERSION):
            raise InputError(f"{path} is a reader of format {version}, from a later engraft. Upgrade engraft.")
        pointer = {name.partition(".")[2]: values for name, values in tensors.items() if name.startswith("pointer.")}
        rest = {name: value for name, value in rest.items() if name not in _FOR_GATES}
        reader = Reader(**rest, mean=tensors["mean"], axes=tensors["axes"], pointer=pointer)
        _check(reader, tensors)
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not a reader, or is damaged. Make one with `engraft memory train`.") from None
    return reader


def _check(reader: Reader, tensors: dict[str, np.ndarray]) -> None:
    (width,), is_finite = reader.mean.shape, all(np.isfinite(values).all() for values in tensors.values())
    if {name: values.shape for name, values in reader.pointer.items()} != shapes(reader.pointer["in"].shape[1]):
        raise ValueError
    if reader.axes.shape != (width, AXES) or reader.meaning_width < 0 or not is_finite:
        raise ValueError

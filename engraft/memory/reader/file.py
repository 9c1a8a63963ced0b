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

VERSION = 1
SHIPPED = Path(__file__).with_name("shipped")

_KEY = "engraft.reader"
_LARGEST = 1 << 28


@dataclass(frozen=True, eq=False)
class Reader:
    """A trained reader. `model` and `embedder` are the labels of those that it was trained with, if any.

    `mean` and `axes` shorten the model's embeddings. `size` and `copying` are as gates.py uses them.
    """

    model: str
    model_name: str
    embedder: str
    site: str
    size: float
    copying: float
    recipe: dict[str, Any]
    mean: np.ndarray
    axes: np.ndarray
    pointer: Weights
    gates: Weights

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
    tensors |= {f"{part}.{name}": w for part in ("pointer", "gates") for name, w in getattr(reader, part).items()}
    rest = {name: value for name, value in vars(reader).items() if name not in ("mean", "axes", "pointer", "gates")}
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
        if (version := rest.pop("version")) != VERSION:
            raise InputError(f"{path} is a reader of format {version}, from a later engraft. Upgrade engraft.")
        parts: dict[str, Any] = {
            part: {name.partition(".")[2]: values for name, values in tensors.items() if name.startswith(f"{part}.")}
            for part in ("pointer", "gates")
        }
        reader = Reader(**rest, mean=tensors["mean"], axes=tensors["axes"], **parts)
        _check(reader, tensors)
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not a reader, or is damaged. Make one with `engraft memory train`.") from None
    return reader


def _check(reader: Reader, tensors: dict[str, np.ndarray]) -> None:
    (width,), (site_width, rank) = reader.mean.shape, reader.gates["up"].shape
    gates = {"direct": (1, min(width, site_width)), "down": (rank, width), "up": (site_width, rank), "gate": (1, 3)}
    for weights, wanted in ((reader.pointer, shapes(reader.pointer["in"].shape[1])), (reader.gates, gates)):
        if {name: values.shape for name, values in weights.items()} != wanted:
            raise ValueError
    numbers = [*tensors.values(), np.array([reader.size, reader.copying], float)]
    if reader.axes.shape != (width, AXES) or reader.meaning_width < 0 or not all(np.isfinite(n).all() for n in numbers):
        raise ValueError

"""A reader's file: a LoRA adapter in GGUF, as llama.cpp reads it, with a record of its model and its scores."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from engraft.errors import InputError
from engraft.files import cache_folder, replacing, require_size
from engraft.llama.header import read_header, writing_gguf

_KEY = "engraft.reader"
_LARGEST = 1 << 31


@dataclass(frozen=True)
class Scores:
    """The shares of right held-out replies: where a note has the answer, where none has, and on the world."""

    answerable: float = 0.0
    unanswerable: float = 0.0
    general: float = 0.0


@dataclass(frozen=True)
class Reader:
    """What a reader's file says of it. `model` is its model's label, and `base` that model's scores without it."""

    model: str
    model_name: str
    profiles: int
    seed: int
    scores: Scores = Scores()
    base: Scores = Scores()

    @property
    def helps(self) -> bool:
        """Whether it answers and knows as much as the model alone, and gains more on notes than chance would give."""
        answers, knows = self.scores.answerable - self.base.answerable, self.scores.general >= self.base.general - 0.05
        return knows and answers >= 0 and answers + self.scores.unanswerable - self.base.unanswerable >= 0.2


def trained_reader_file(model: str) -> Path:
    """Where `train` puts the reader for the model with that label, unless told otherwise."""
    return cache_folder() / "readers" / f"{model}.gguf"


def find_reader(model: str) -> Path | None:
    """Return the reader that is on by default for the model with that label: one that was measured to help."""
    path = trained_reader_file(model)
    return path if path.is_file() and load_reader(path).helps else None


def save_reader(reader: Reader, architecture: str, matrices: Mapping[str, np.ndarray], path: Path) -> None:
    with replacing(path) as temporary, writing_gguf(temporary, architecture) as writer:
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_string(_KEY, json.dumps(asdict(reader)))
        for name, values in matrices.items():
            writer.add_tensor(name, values)


def load_reader(path: Path) -> Reader:
    require_size(path, _LARGEST, "a reader")
    try:
        record = json.loads(read_header(path).metadata[_KEY])
        return Reader(**record | {name: Scores(**record[name]) for name in ("scores", "base")})
    except (InputError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{path} is not a reader, is damaged, or is from engraft 0.1. Make a new one with `engraft memory train`."
        ) from None

"""Reads the header of a GGUF file, and writes a new file.

The gguf package's reader takes seconds over a vocabulary and rejects tensor types newer than itself, such as FP8.
This one steps over the vocabulary, and checks every length against the file before it trusts it.
"""

import math
import mmap
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGML_QUANT_SIZES, GGUFWriter

from engraft.errors import InputError

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


@dataclass(frozen=True)
class TensorInfo:
    """`shape` is in NumPy's order, `type` is ggml's number for it, and `start` counts from the start of the file."""

    shape: tuple[int, ...]
    type: int
    start: int


@dataclass(frozen=True)
class Header:
    """The tokenizer's arrays stand in `metadata` as ranges of their length."""

    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def skip(self, size: int) -> int:
        if size > len(self.data) - self.at:
            raise EOFError
        self.at += size
        return self.at - size

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        start = self.skip(count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def string(self) -> str:
        start = self.skip(self.number("Q"))
        return self.data[start : self.at].decode(errors="replace")

    def value(self, kind: int, *, keep: bool) -> Any:
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.number(_SCALARS[kind])
        kind, count = self.number("I"), self.number("Q")
        if keep:
            return (
                [self.string() for _ in range(count)] if kind == _STRING else list(self.numbers(_SCALARS[kind], count))
            )
        if kind == _STRING:
            for _ in range(count):
                self.skip(self.number("Q"))
        else:
            self.skip(count * struct.calcsize(_SCALARS[kind]))
        return range(count)


def read_header(path: Path) -> Header:
    """Also checks that the file is long enough for its tensors."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
            if not start.startswith(b"GGUF"):
                raise InputError(f"{path} is not a GGUF file. Give a .gguf model or an .ovl overlay.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(_Cursor(data))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except EOFError:
        raise InputError(f"{path} is truncated. Copy or download it again.") from None
    except (KeyError, ValueError):
        raise InputError(f"{path} has a damaged GGUF header. Copy or download it again.") from None


@contextmanager
def writing_gguf(path: Path, architecture: str) -> Iterator[GGUFWriter]:
    """Yield a writer to add values and tensors to. They are written if the block finishes."""
    with closing(GGUFWriter(path, architecture)) as writer:
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _parse(cursor: _Cursor) -> Header:
    _, version = cursor.numbers("I", 2)
    if version not in (2, 3):
        raise ValueError
    tensor_count, value_count = cursor.numbers("Q", 2)
    metadata = {}
    for _ in range(value_count):
        key = cursor.string()
        metadata[key] = cursor.value(cursor.number("I"), keep=not key.startswith("tokenizer."))
    described = [
        (cursor.string(), cursor.numbers("Q", cursor.number("I"))[::-1], cursor.number("I"), cursor.number("Q"))
        for _ in range(tensor_count)
    ]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0:
        raise ValueError
    data_start = cursor.at + -cursor.at % alignment
    tensors = {name: TensorInfo(shape, kind, data_start + offset) for name, shape, kind, offset in described}
    for tensor in tensors.values():
        block, block_bytes = GGML_QUANT_SIZES.get(tensor.type, (1, 0))  # the engine checks the types that gguf lacks
        if tensor.start + math.prod(tensor.shape) // block * block_bytes > len(cursor.data):
            raise EOFError
    return Header(metadata, tensors)

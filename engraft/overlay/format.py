"""The .ovl file, which is a GGUF. docs/format.md is the specification."""

import math
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from engraft.errors import InputError
from engraft.files import replacing, require_size
from engraft.llama.header import Header, read_header, writing_gguf
from engraft.overlay.contents import VERSION, VERSIONS, Contents, assemble, metadata_of, reporting_damage, tensors_of
from engraft.overlay.overlay import MAX_FILE_BYTES, Overlay
from engraft.overlay.tensors import ADDRESSES, checked, require

_CHECKSUM = "checksum"
_DTYPES = {
    gguf.GGMLQuantizationType.I32: "<i4",
    gguf.GGMLQuantizationType.F16: "<f2",
    gguf.GGMLQuantizationType.F32: "<f4",
}


def save_overlay(overlay: Overlay, path: Path) -> None:
    """The file is read back before it takes the place of `path`, so an overlay that would not load is never left."""
    with replacing(path) as temporary:
        with writing_gguf(temporary, overlay.origin.architecture) as writer:
            for name, value in metadata_of(overlay).items():
                if name != "general.architecture":
                    _add(writer, name, value)
            for name, values in tensors_of(overlay).items():
                writer.add_tensor(name, values)
            writer.add_tensor(_CHECKSUM, np.zeros(1, np.int32))
        try:
            if temporary.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{path} would be larger than 8 GiB. Split the facts among several overlays.")
            assemble(*_contents(seal(temporary), temporary))
        except ValueError as problem:
            raise InputError(f"{path} was not written, because {problem}. Try another seed.") from None


def load_overlay(path: Path) -> Overlay:
    """Return the overlay in a file. Raises InputError if it is none, is damaged or needs `engraft overlay upgrade`."""
    with reporting_damage(path):
        return assemble(*load_contents(path))


def load_contents(path: Path) -> Contents:
    """Return an overlay file's metadata and tensors, once its checksum has been checked."""
    header = read_header(path)
    version = header.metadata.get("engraft.version")
    if version is None:
        raise InputError(f"{path} is a GGUF file but no overlay. Give the .ovl file that `engraft write` made.")
    if version not in VERSIONS:
        raise InputError(f"{path} has format version {version}, and this reads up to {VERSION}. Upgrade engraft.")
    require_size(path, MAX_FILE_BYTES, "an overlay")
    with reporting_damage(path):
        return _contents(header, path)


def require_replaceable(output: Path, force: bool) -> None:
    """An overlay is replaced only by force, and any other file never."""
    if not output.exists() or output.stat().st_size == 0:
        return
    try:
        is_overlay = "engraft.version" in read_header(output).metadata
    except InputError:
        is_overlay = output.suffix == ".ovl"  # a damaged one
    if not is_overlay:
        raise InputError(f"{output} exists and is no overlay, so it is never replaced. Choose another name with -o.")
    if not force:
        raise InputError(f"{output} exists. Choose another name with -o, or replace it with --force.")


def seal(path: Path) -> Header:
    """Fill in an overlay file's checksum, and return its header."""
    header = read_header(path)
    start = header.tensors[_CHECKSUM].start
    checksum = _checksum(path, start)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(checksum.to_bytes(4, "little"))
    return header


def _checksum(path: Path, size: int) -> int:
    return zlib.adler32(np.memmap(path, mode="r", shape=size).data)


def _add(writer: Any, name: str, value: Any) -> None:
    adders = {str: writer.add_string, list: writer.add_array, int: writer.add_uint64}
    (writer.add_uint32 if name == "engraft.version" else adders[type(value)])(name, value)


def _contents(header: Header, path: Path) -> Contents:
    tensors, room = {}, path.stat().st_size
    for name, tensor in header.tensors.items():
        if tensor.type not in _DTYPES or len(tensor.shape) > 2 or not all(tensor.shape):
            raise ValueError(f"{name!r} has the wrong type or shape")
        values = np.fromfile(path, _DTYPES[tensor.type], math.prod(tensor.shape), offset=tensor.start)
        tensors[name], room = values.reshape(tensor.shape), room - values.nbytes
        if room < 0:
            raise ValueError("its tensors overlap")
    if header.metadata["engraft.version"] > 1:
        stored = checked(tensors, _CHECKSUM, 1, ADDRESSES).view("<u4").tolist()
        require(stored == [_checksum(path, header.tensors[_CHECKSUM].start)], "its checksum does not match")
        del tensors[_CHECKSUM]
    return header.metadata, tensors

"""Folds an overlay's rows into a copy of the model, for engines without the patch."""

import os
import shutil
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
from gguf import GGUFValueType

from engraft.api.evaluate import scoring_server
from engraft.api.exchange import changed_rows
from engraft.errors import InputError
from engraft.files import PathLike, replacing, require_room
from engraft.llama.devices import Devices
from engraft.llama.header import read_header
from engraft.llama.info import read_model_info
from engraft.llama.quants import decode_rows, encode_rows, type_name
from engraft.llama.resolve import new_model_files, resolve_overlay
from engraft.llama.stored import find_table
from engraft.measure.asking import Column
from engraft.measure.subjects import Subjects
from engraft.overlay.format import load_overlay
from engraft.overlay.origin import model_for
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent
from engraft.session import Resources

_GGUF_START = struct.Struct("<4sIQQ")  # the magic, the version, and the numbers of tensors and of metadata values


@dataclass(frozen=True)
class Baked:
    """A model with an overlay in its table. The scores are on the overlay's own probes, and None if it has none.

    `rounding` is the error of requantising the rows to `table_type`, as a share of the deltas' size.
    """

    path: Path
    rows: int
    table_type: str
    rounding: float
    overlay_exact: float | None
    baked_exact: float | None


def bake(
    overlay: PathLike,
    output: PathLike,
    model: PathLike | None = None,
    *,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Baked:
    """Save a copy of the model with the overlay in its table, and score both on the devices, as `write` takes them.

    The copy's metadata names the overlay, so that it is not applied a second time. Of a split model only the first
    file and the one with the table are rewritten. The others are hard links where that is possible.
    Raises InputError if the overlay has notes or keys, or the output exists.
    """
    resources, path = Resources.of(progress, **devices), resolve_overlay(overlay, progress)
    loaded = load_overlay(path)
    if loaded.notes:
        raise InputError(
            f"{path} holds notes, which are text that the engine gives the model to read, so they cannot be baked. "
            "Use `engraft serve` or, if the model has a table, write the facts with --method graft."
        )
    info = model_for(loaded.origin, path, model, progress)
    table = find_table(info, "bake")
    if loaded.keys or not loaded.rows:
        raise InputError(f"Only rows can be baked, and {path} has keys or nothing. Write it with --address row.")
    copies = dict(zip(info.shards, new_model_files(info.shards, Path(output)), strict=True))

    wanted, type = changed_rows(loaded, table), table.tensor.type
    stored = encode_rows(wanted / table.scale, type)
    error = decode_rows(stored, type, wanted.shape[1]) * table.scale - wanted
    rounding = float(np.linalg.norm(error) / (np.linalg.norm(loaded.row_deltas.astype(np.float32)) + 1e-30))

    with ExitStack() as stack:  # all of the files appear, or none
        temporaries = {shard: stack.enter_context(replacing(copy)) for shard, copy in copies.items()}
        copied = [
            shard for shard in copies if shard in (info.path, table.shard) or not _linked(shard, temporaries[shard])
        ]
        require_room(Path(output), sum(shard.stat().st_size for shard in copied))
        for done, shard in enumerate(copied):
            progress(Update("Copying the model", done, len(copied)))
            _copy(shard, temporaries[shard], loaded.lineage if shard == info.path else ())
        table.write_into(temporaries[table.shard], loaded.rows, stored)

    baked = copies[info.path]
    scores = [_exact(loaded, *run, resources) for run in ((info.path, [path]), (baked, []))]
    return Baked(baked, len(loaded.rows), type_name(type), rounding, *scores)


def _copy(shard: Path, copy: Path, baked: Sequence[str]) -> None:
    """Copy a GGUF file, with a mark for each of the `baked` overlays put before its metadata.

    The gguf package cannot rewrite a file whose tensor types it lacks. So each mark's value is padded to the file's
    alignment, and every other byte stays as it is.
    """
    alignment = read_header(shard).metadata.get("general.alignment", 32)
    with shard.open("rb") as source, copy.open("wb") as target:
        *start, values = _GGUF_START.unpack(source.read(_GGUF_START.size))
        target.write(_GGUF_START.pack(*start, values + len(baked)))
        for name in baked:
            key = f"engraft.baked.{name}".encode()
            mark = struct.pack(f"<Q{len(key)}sI", len(key), key, GGUFValueType.STRING)
            padding = -(len(mark) + 8) % alignment
            target.write(mark + struct.pack("<Q", padding) + b" " * padding)
        shutil.copyfileobj(source, target, 1 << 24)


def _linked(shard: Path, link: Path) -> bool:
    try:
        os.link(shard.resolve(), link)
    except OSError:
        return False
    return True


def _exact(overlay: Overlay, model: Path, applied: list[Path], resources: Resources) -> float | None:
    if not overlay.probes:
        return None
    with scoring_server(read_model_info(model), applied, resources) as server:
        replies = Column(server, Subjects(overlay.facts), progress=resources.progress).probes(overlay.probes)
    return sum(reply.exact for reply in replies) / len(replies)

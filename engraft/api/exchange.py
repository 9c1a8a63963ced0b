"""Overlays to and from the files of other tools."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from engraft.api.upgrade import upgraded
from engraft.errors import InputError
from engraft.files import PathLike, locked, require_size, require_writable
from engraft.llama.info import ModelInfo
from engraft.llama.quants import decode_rows, row_bytes, type_name
from engraft.llama.resolve import resolve_overlay
from engraft.llama.stored import StoredTable, find_table
from engraft.overlay import exchange
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.origin import model_for, moved, remember
from engraft.overlay.overlay import MAX_FILE_BYTES, Overlay
from engraft.progress import Progress, Update, silent
from engraft.session import Resources, Session


def export_overlay(
    overlay: PathLike,
    output: PathLike,
    model: PathLike | None = None,
    *,
    force: bool = False,
    progress: Progress = silent,
) -> Path:
    """Saves an overlay as .safetensors, which keeps all of it, or as .pleo, which keeps its rows and needs a model."""
    path, output = resolve_overlay(overlay, progress), Path(output)
    loaded = load_overlay(path)
    kind = output.suffix.lower()
    if kind not in (".pleo", ".safetensors"):
        raise InputError(f"The name {output} does not say which format to write. End it in .pleo or .safetensors.")
    require_writable(output)
    if output.exists() and not force:
        raise InputError(f"{output} exists. Choose another name with -o, or replace it with --force.")
    if kind == ".safetensors":
        if output.exists():
            _require_our_own(output)
        exchange.save_safetensors(replace(loaded, origin=moved(loaded.origin, path, output)), output)
        return output
    if loaded.keys or loaded.notes:
        held = "notes" if loaded.notes else "keys"
        raise InputError(f"{path} has {held}, and a .pleo file holds only rows of a table. Export it as .safetensors.")
    table = find_table(model_for(loaded.origin, path, model, progress), "export")
    exchange.save_pleo(np.array(loaded.rows), changed_rows(loaded, table), output)
    return output


def import_overlay(
    file: PathLike,
    output: PathLike,
    model: PathLike | None = None,
    *,
    force: bool = False,
    progress: Progress = silent,
) -> Path:
    """Makes an overlay of a .safetensors file that engraft exported or, given their model, a .pleo or a .plepatch."""
    path, output = Path(file), Path(output)
    require_size(path, MAX_FILE_BYTES, "an overlay")
    with path.open("rb") as opened:
        holds_rows = opened.read(len(exchange.PLEO_MAGIC)) == exchange.PLEO_MAGIC
    with locked(output, progress):
        require_replaceable(output, force)
        if not holds_rows:
            loaded = upgraded(exchange.load_safetensors(path), path, model, progress)
            save_overlay(replace(loaded, origin=moved(loaded.origin, path, output)), output)
            return output
        found = exchange.load_replacements(path)
        if model is None:
            raise InputError(f"{path} holds whole rows and does not name their model. Give it with --model.")
        session = Session(model, Resources(progress))
        info, origin, recipe = session.info, session.origin(output), {"method": "import", "address": "row"}
        deltas = _deltas(found, path, info, progress)
        save_overlay(Overlay(origin, rows=tuple(found.rows.tolist()), row_deltas=deltas, recipe=recipe), output)
    remember(origin, info.path)
    return output


def changed_rows(overlay: Overlay, table: StoredTable) -> np.ndarray:
    """The overlay's rows of the table, with their deltas added."""
    original = table.values(overlay.rows)
    return original + overlay.row_deltas.reshape(original.shape)


def _deltas(found: exchange.Replacements, path: Path, info: ModelInfo, progress: Progress) -> np.ndarray:
    table = find_table(info, "import")
    assert info.table
    type, width, rows = table.tensor.type, info.table.row_width, tuple(found.rows.tolist())
    if found.width != width or not all(0 <= row < info.table.row_count for row in rows):
        raise InputError(f"The rows in {path} do not fit the table of {info.path}. Give the model they were made for.")
    # A .plepatch holds the table's own bytes, and so belongs to one quantisation of it.
    if not found.scaled and (found.type != type or (rows and found.stored.shape[1] != row_bytes(type, width))):
        raise InputError(f"{path} is not for a {type_name(type)} table. Give the very model that it was made for.")
    original = hashlib.sha1(table.read(sorted(rows)).tobytes(), usedforsecurity=False)
    if found.original_sha1 not in (None, original.hexdigest()):
        progress(Update(None, note=f"{path} was made against other rows than those of {info.path}. Check its answers."))
    with np.errstate(all="ignore"):
        values = decode_rows(found.stored, found.type, width) * np.float32(1 if found.scaled else table.scale)
        deltas: np.ndarray = values.reshape(len(rows), width) - table.values(rows)
    if not np.isfinite(deltas).all():
        raise InputError(f"{path} is damaged: it holds a NaN or an infinity. Copy or write it again.")
    return deltas


def _require_our_own(output: Path) -> None:
    try:
        exchange.load_safetensors(output)
    except InputError:
        raise InputError(f"{output} exists and is no overlay, so it is never replaced. Choose another name.") from None

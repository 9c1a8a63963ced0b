"""Describes a model or an overlay, and what a text reads of one."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from engraft.files import PathLike
from engraft.llama.chat import Prompter
from engraft.llama.devices import Devices
from engraft.llama.header import read_header
from engraft.llama.hub import list_files
from engraft.llama.info import TABLE_SITE, layer_site, read_model_info
from engraft.llama.notes import Notes
from engraft.llama.resolve import HUB_PREFIX, resolve_model, resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.overlay.origin import mapped, model_for
from engraft.progress import Progress, silent
from engraft.session import Resources
from engraft.training.entries import Entries, KeyEntries, RowEntries

_INTERNAL = ("path", "has_chat_template", "table", "shards", "streams")  # of a ModelInfo


def inspect(file: PathLike, *, progress: Progress = silent) -> dict[str, Any]:
    """Describe a file without the engine. Its "kind" is "model" or "overlay". Raises InputError if it is neither."""
    path = (resolve_overlay if _is_hub_overlay(str(file)) else resolve_model)(file, progress)
    version = read_header(path).metadata.get("engraft.version")
    return _model(path) if version is None else _overlay(path, version)


def _is_hub_overlay(name: str) -> bool:
    repository, _, part = name.removeprefix(HUB_PREFIX).partition(":")
    return name.startswith(HUB_PREFIX) and any(f.endswith(".ovl") for f in ([part] if part else list_files(repository)))


def _model(path: Path) -> dict[str, Any]:
    info = read_model_info(path)
    table = info.table
    return {
        "kind": "model",
        **{name: value for name, value in vars(info).items() if name not in _INTERNAL},
        "chat_template": info.has_chat_template,
        "table": table
        and {
            "rows": table.row_count,
            "row_width": table.row_width,
            "heads": table.heads,
            "longest_ngram": table.longest_ngram,
        },
        "default_method": "graft" if table else "notes",
        "addresses": ["row"] * bool(table) + ["key"],
        "sites": [TABLE_SITE] * bool(table) + [layer_site(layer) for layer in range(info.layers - 1)],
        "bytes": sum(shard.stat().st_size for shard in info.shards),
    }


def _overlay(path: Path, version: int) -> dict[str, Any]:
    overlay = load_overlay(path)
    return {
        "kind": "overlay",
        "format_version": version,
        "model": asdict(overlay.origin) | {"fingerprint": overlay.origin.fingerprint.label},
        "facts": len(overlay.facts),
        "subjects": list(dict.fromkeys(fact.subject for fact in overlay.facts)),
        "sites": [*overlay.key_deltas, *([TABLE_SITE] if overlay.rows else [])],
        "notes": len(overlay.notes),
        "keys": len(overlay.keys),
        "rows": len(overlay.rows),
        "probes": len(overlay.probes),
        "recipe": overlay.recipe,
        "bytes": path.stat().st_size,
    }


def trace_text(
    overlay: PathLike,
    text: str,
    model: PathLike | None = None,
    *,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> list[dict[str, Any]]:
    """For each token of the text: its `text`, how many `entries` it reads, and the ids of the `facts` that own them.

    A text opens notes as a whole, as a user's message. So they count for its last token, whose `notes` has their texts.

    No layer is run, so the `devices` are only checked. Raises as `write` does.
    """
    resources = Resources.of(progress, **devices)
    loaded = load_overlay(path := resolve_overlay(overlay, progress))
    info = model_for(loaded.origin, path, model, resources.progress)
    with mapped(info.path, progress) as engine:
        tokens = Prompter(engine).tokens(text)
        traced: list[dict[str, Any]] = [
            {"text": engine.text([token]), "entries": 0, "facts": [], "notes": []} for token in tokens
        ]
        if tokens and loaded.notes:
            notes = [loaded.notes[found.note] for found in Notes(engine.pointer, [path]).opened([("user", text)])]
            ids = sorted(note.id for note in notes if note.id)
            traced[-1].update(entries=len(notes), facts=ids, notes=[note.text for note in notes])
    kinds: list[Entries] = [KeyEntries(loaded.keys)]
    if loaded.rows and info.table:
        kinds.append(RowEntries(np.sort(loaded.rows), info.table))
    for entries in kinds if tokens else ():
        owners, reads = defaultdict(list), entries.reads(tokens)
        for id, ownership in loaded.owners.items():
            for entry in entries.owned(ownership):
                owners[entry].append(id)
        for position, entry in zip(reads.positions.tolist(), reads.entries.tolist(), strict=True):
            token = traced[position]
            token.update(entries=token["entries"] + 1, facts=sorted({*token["facts"], *owners[entry]}))
    return traced

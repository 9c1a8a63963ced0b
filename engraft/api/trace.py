"""Which of an overlay's entries a text reads, and whose they are."""

from collections import defaultdict
from typing import Any

import numpy as np

from engraft.files import PathLike
from engraft.loading.origin import model_for
from engraft.loading.sources import resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model
from engraft.training.entries import Entries, KeyEntries, RowEntries


def trace_text(
    overlay: PathLike, text: str, model: PathLike | None = None, *, progress: Progress = silent
) -> list[dict[str, Any]]:
    """For each token of the text: its `text`, how many `entries` it reads, and the ids of the `facts` that own them."""
    loaded = load_overlay(path := resolve_overlay(overlay, progress))
    info = model_for(loaded, path, model, progress)
    with Model(info.path) as engine:
        tokens = Prompter(engine).tokens(text)
        traced: list[dict[str, Any]] = [{"text": engine.text([token]), "entries": 0, "facts": []} for token in tokens]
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

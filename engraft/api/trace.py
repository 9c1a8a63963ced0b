"""Which of an overlay's notes a text opens, which of its vectors the text reads, and whose they are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from engraft.files import PathLike
from engraft.llama.chat import Prompter
from engraft.llama.notes import Notes
from engraft.llama.resolve import resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.session import Resources, Session
from engraft.training.entries import Entries, KeyEntries, RowEntries


def trace_text(
    overlay: PathLike,
    text: str,
    model: PathLike | None = None,
    *,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """For each token of the text: its `text`, how many `entries` it reads, and the ids of the `facts` that own them.

    A text opens notes as a whole, as a user's message. So they count for its last token, whose `notes` has their texts.

    No layer is run, so the model goes onto a device only if `gpu_layers` or `rpc` asks. Raises as `write` does.
    """
    resources = Resources.of(progress, threads, gpu_layers if rpc else gpu_layers or 0, rpc)
    loaded = load_overlay(path := resolve_overlay(overlay, progress))
    with Session.for_overlay(loaded, path, model, resources) as session:
        info, engine, tokens = session.info, session.model, Prompter(session.model).tokens(text)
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

"""Puts the notes that a text opens before it, for the measures that need logits and so cannot use llama-server."""

from collections.abc import Callable
from pathlib import Path

from engraft.llama.model import Model
from engraft.llama.notes import Notes

NotesFor = Callable[[str], str]  # from a text to what the model reads before it


def no_notes(text: str) -> str:
    return ""


def notes_of(model: Model, overlay: Path) -> NotesFor:
    """Return what gives the overlay's notes for a text, chosen and laid out by the engine as in its server."""
    notes = Notes(model.pointer, [overlay])

    def notes_for(text: str) -> str:
        return f"{notes.text(opened)}\n\n" if (opened := notes.opened([("user", text)])) else ""

    return notes_for if len(notes) else no_notes

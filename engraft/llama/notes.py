"""Which notes a text opens, as the engine decides it, for programs that do not go through llama-server."""

import ctypes
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from engraft.llama.context import load_adapters
from engraft.llama.library import library

_MOST_NOTES = 1024


@dataclass(frozen=True)
class OpenNote:
    """`overlay`, `note` and the `message` that opened it are numbers. `hops` counts the notes that led to it."""

    text: str
    overlay: int
    note: int
    message: int
    hops: int


class _Note(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("numbers", ctypes.c_int32 * 4))


class Notes:
    """The notes of some overlays. `model` is the engine's pointer, and must outlive their use.

    Raises InputError if an overlay does not fit.
    """

    def __init__(self, model: int, paths: Sequence[Path]) -> None:
        self._adapters = load_adapters(model, paths)
        self._vocabulary = library().bindings.llama_model_get_vocab(model)

    def __len__(self) -> int:
        return sum(map(library().llama.llama_adapter_engram_n_notes, self._adapters))

    def opened(self, messages: Sequence[tuple[str, str]]) -> list[OpenNote]:
        """Return the notes that a chat opens, the most needed first. A raw prompt is one message of the "user"."""
        texts = [part.replace("\0", " ").encode(errors="replace") for message in messages for part in message]
        chat, found = (ctypes.c_char_p * len(texts))(*texts), (_Note * _MOST_NOTES)()
        count = library().llama.llama_engram_open_notes(
            self._adapters, len(self._adapters), chat, len(messages), found, len(found)
        )
        return [OpenNote(note.text.decode(errors="replace"), *note.numbers) for note in found[:count]]

    def text(self, notes: Sequence[OpenNote]) -> str:
        """Return the text in which a model reads these notes. It spells no special token."""
        native = (_Note * len(notes))(*(_Note(note.text.encode(), astuple(note)[1:]) for note in notes))
        write = library().llama.llama_engram_notes_text
        text = ctypes.create_string_buffer(write(self._vocabulary, native, len(notes), None, 0))
        write(self._vocabulary, native, len(notes), text, len(text))
        return text.raw.decode(errors="replace")

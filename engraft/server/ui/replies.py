"""The model's replies with the overlay and without it, in a chat whose history is kept elsewhere."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from engraft.api.inspect import trace_text
from engraft.api.memory import list_memories
from engraft.api.memory_chat import Answer, Memory, Prepared
from engraft.api.serve import model_flags
from engraft.errors import EngineError, InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.formats.conversations import message_records
from engraft.llama.info import ModelInfo
from engraft.llama.server import Server, llama_server
from engraft.methods.notes import note_of
from engraft.overlay.format import load_overlay
from engraft.overlay.overlay import Note
from engraft.progress import Update
from engraft.server.ui.activity import Activity
from engraft.server.ui.state import Ground, Turn
from engraft.server.ui.worker import CancelledError

REPLYING = "Replying"

_CONTEXT, _REPLY = 4096, 256  # tokens


def version_of(path: Path) -> tuple[int, ...]:
    """Return what tells one content of a file from the next, or nothing if there is no file."""
    return (status.st_ino, status.st_mtime_ns, status.st_size) if (status := path.exists() and path.stat()) else ()


class Replier:
    """A llama-server, started on first use and anew once the overlay's file has changed, that replies greedily.

    With a `store`, the overlay's side is that memory's chat, and the overlay need not exist yet.
    """

    def __init__(self, overlay: Path, model: ModelInfo, store: Path | None, threads: int | None) -> None:
        self._overlay, self._model, self._store, self._threads = overlay, model, store, threads
        self._loaded, self._version = ExitStack(), version_of(overlay)
        self._running: Server | Memory | None = None

    def replies(
        self, earlier: Sequence[Turn], turn: Turn, listed: Sequence[Fact], activity: Activity
    ) -> Iterator[Turn]:
        """Yield the turn each time that it grows, by the overlay's reply first. Each side has its own history.

        The `listed` facts give the passages and sources, which an overlay leaves out as it may be shared.

        Raises InputError if the model cannot chat or the chat is too long, and CancelledError if it is stopped.
        """
        self._activity, self._listed = activity, {fact.id: fact for fact in listed}
        try:
            if self._running is None or version_of(self._overlay) != self._version:
                self._load()
            for grown in self._overlay_side(_request(earlier, turn, "overlay"), turn):
                yield (turn := grown)
            for piece, _ in self._stream(_request(earlier, turn, "base") | {"engram_overlays": []}):
                yield (turn := replace(turn, base=turn.base + piece))
        except EngineError:
            self.unload()  # so that the next question starts it again
            raise

    def without_erased(self, turns: Sequence[Turn]) -> tuple[Turn, ...]:
        """Return the turns without their copies of the notes that the store no longer holds."""
        held = {item.id for item in list_memories(self._store)} if self._store else None
        return tuple(
            replace(turn, sources=tuple(item for item in turn.sources if held is None or item.id in held))
            for turn in turns
        )

    def unload(self) -> None:
        self._running = None
        self._loaded.close()

    def _load(self) -> None:
        self.unload()
        if not self._model.has_chat_template:
            raise InputError("This model has no chat template, so it cannot chat. Use an instruct model.")
        self._version = version_of(self._overlay)
        self._contents = load_overlay(self._overlay) if self._version else None
        overlays = [self._overlay] * bool(self._version)
        shared: dict[str, Any] = {"threads": self._threads, "progress": self._report}
        if self._store:
            memory = Memory(self._store, self._model.path, overlay=overlays, context=_CONTEXT, **shared)
            self._running = self._loaded.enter_context(memory)
        else:
            flags = ["--parallel", "2", "--ctx-size", str(2 * _CONTEXT), *model_flags(self._model)]  # a slot a side
            starting = llama_server(self._model.path, overlays, arguments=flags, **shared)
            self._running = self._loaded.enter_context(starting)

    def _report(self, update: Update) -> None:
        if self._activity.stop.is_set():
            raise CancelledError
        self._activity(update)

    def _overlay_side(self, request: dict[str, Any], turn: Turn) -> Iterator[Turn]:
        prepared = (
            self._running.prepare(request) if isinstance(self._running, Memory) else Prepared(Answer(None), request)
        )
        answer, read = prepared.answer, list[str]()
        if prepared.request is None:  # an instruction to the store, which answers with a receipt
            yield replace(turn, overlay=answer.answer or "")
            return
        try:
            for piece, chunk in self._stream(prepared.request):
                answer = answer.after(chunk)
                read += [note["text"] for note in chunk.get("engram_notes", ()) if "note" in note]
                yield (turn := replace(turn, overlay=turn.overlay + piece))
        finally:
            prepared.record(turn.overlay)
        yield replace(turn, sources=answer.sources, grounds=self._grounds(turn, read) if self._contents else None)

    def _stream(self, request: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Yield each piece of a reply, with the chunk that it came in."""
        server = self._running.server if isinstance(self._running, Memory) else self._running
        assert server
        for chunk in server.stream_chunks(request):
            self._report(Update(REPLYING))
            pieces = (
                (choice["delta"].get("content") or "") + " …" * (choice["finish_reason"] == "length")
                for choice in chunk["choices"]
            )
            yield "".join(pieces), chunk

    def _grounds(self, turn: Turn, read: Sequence[str]) -> tuple[Ground, ...]:
        """Return the notes that were read and the facts whose vectors were, those nearest to the turn's words first."""
        assert self._contents
        facts, notes = {fact.id: fact for fact in self._contents.facts}, {n.text: n for n in self._contents.notes}
        opened = [notes.get(text, Note(text)) for text in read]
        if self._contents.has_vectors:
            traced = trace_text(self._overlay, turn.question, self._model.path)
            counts = Counter(id for token in traced for id in token["facts"] if id in self._contents.owners)
            opened += [note_of(facts[id]) for id, _ in counts.most_common() if id in facts]

        def ground(text: str, source: str, fact: Fact | None) -> Ground:
            if fact is None or fact.is_passage:
                return Ground(fact.id if fact else "", text, "", source)
            said = bool(find_phrase(fact.answer, turn.overlay))
            own = self._listed.get(fact.id, fact)
            return Ground(fact.id, text, own.passage or "", own.source or "", said)

        grounds = dict.fromkeys(ground(note.text, note.source, facts.get(note.id)) for note in opened)
        words = _words(f"{turn.question} {turn.overlay}")
        return tuple(sorted(grounds, key=lambda one: (not one.said, -len(words & _words(one.text)))))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _request(earlier: Sequence[Turn], turn: Turn, side: str) -> dict[str, Any]:
    answered = [(past.question, getattr(past, side)) for past in earlier if getattr(past, side)]
    history = [message for asked, said in answered for message in (("user", asked), ("assistant", said))]
    return {"messages": message_records([*history, ("user", turn.question)]), "max_tokens": _REPLY, "temperature": 0}

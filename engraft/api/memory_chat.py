"""A model that answers from a memory store: llama-server, with the recalled items as each request's notes."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from engraft.api.memory import erase_items, store_embedder
from engraft.api.reader import instruct_session
from engraft.api.serve import serving
from engraft.errors import InputError
from engraft.facts.fact import find_phrase
from engraft.files import PathLike, Paths
from engraft.llama.server import Server
from engraft.memory.history import History, Message, split_chat
from engraft.memory.instructions import Instructions
from engraft.memory.intent import Intents
from engraft.memory.reader.examples import ABSTENTION
from engraft.memory.reader.file import find_reader, load_reader
from engraft.memory.recall import Recall, fill_meanings
from engraft.memory.store import Item, Store, oldest_first
from engraft.overlay.origin import open_together
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, silent
from engraft.session import Resources

Basis = Literal["reader", "prompt", "overlay", "model", "instruction"]

_REPLY_TOKENS = 256
_FOR_A_FOLLOW_UP = 2  # items
_JOTTED = 60  # characters of an item, on average: a reader helps on shorter ones, and harms replies from prose


@dataclass(frozen=True)
class Answer:
    """The model's `answer`, or None where its reader says that the notes do not tell.

    It read the `sources`, which are among the items that were `recalled`, and `prompt_tokens` in all. The `basis` is
    the items with the "reader" or alone in the "prompt", an "overlay"'s notes, the "model" alone, or an "instruction"
    in a chat, which `stored` or `erased` items. `confidence` is always None.
    """

    answer: str | None
    sources: tuple[Item, ...] = ()
    recalled: tuple[Item, ...] = ()
    confidence: float | None = None
    prompt_tokens: int = 0
    basis: Basis = "model"
    stored: tuple[Item, ...] = ()
    erased: tuple[Item, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """What `engraft memory ask --json` prints."""
        return asdict(self)

    def after(self, reply: Mapping[str, Any]) -> "Answer":
        """Return it with what llama-server's reply, or a chunk of one, says of the notes that were read."""
        tokens = (reply.get("usage") or {}).get("prompt_tokens", self.prompt_tokens)
        if (read := reply.get("engram_notes")) is None:
            return replace(self, prompt_tokens=tokens)
        texts = {note["text"] for note in read}
        sources = tuple(item for item in self.sources if item.text in texts)
        basis: Basis = self.basis if sources else "overlay" if any("overlay" in note for note in read) else "model"
        return replace(self, sources=sources, prompt_tokens=tokens, basis=basis)


@dataclass(frozen=True)
class Prepared:
    """The `request` for llama-server, whose reply's text goes to `record`. An instruction has none, but its answer."""

    answer: Answer
    request: dict[str, Any] | None = None
    record: Callable[[str], None] = lambda _: None


class Turn:
    """A reply in a chat. `pieces` gives its text as it comes, and `answer` is whole once they have ended."""

    def __init__(self, prepared: Prepared, server: Server) -> None:
        self.answer, self.sources = prepared.answer, prepared.answer.sources
        self.pieces = self._pieces(prepared, server)

    def _pieces(self, prepared: Prepared, server: Server) -> Iterator[str]:
        if prepared.request is None:
            yield prepared.answer.answer or ""
            return
        said = ""
        try:
            for chunk in server.stream_chunks(prepared.request | {"stream_options": {"include_usage": True}}):
                self.answer = self.answer.after(chunk)
                for piece in filter(None, (choice["delta"].get("content") for choice in chunk["choices"])):
                    said += piece
                    yield piece
        finally:
            self.answer = replace(self.answer, answer=said)
            prepared.record(said)


class Memory(AbstractContextManager["Memory"]):
    """A model and an open store, for many questions. It sees what is added, forgotten or written meanwhile.

    In the `mode` "reader" the model reads with the `reader` adapter: by default its own, if it has one that helps.
    Otherwise its `mode` is "prompt". Each `overlay` is in force too. A chat may store and erase items unless it is
    `read_only`, and may be `context` tokens long. `arguments` are passed on to llama-server. Threads may share it.

    Raises InputError if the store or the model cannot be opened, or a given `reader` is not for that model.
    """

    def __init__(
        self,
        store: PathLike,
        model: PathLike,
        *,
        mode: str = "reader",
        reader: PathLike | None = None,
        overlay: Paths = (),
        read_only: bool = False,
        context: int = 4096,
        threads: int | None = None,
        arguments: Sequence[str] = (),
        progress: Progress = silent,
    ) -> None:
        if mode not in ("reader", "prompt"):
            raise InputError(f"There is no mode {mode!r}. Choose reader or prompt.")
        if not 64 <= context <= 1 << 20:
            raise InputError(f"A context of {context:,} tokens is out of range. Choose from 64 to 1,048,576.")
        with ExitStack() as stack:
            self._store = stack.enter_context(Store(Path(store)))
            with instruct_session(model, Resources.of(progress, threads, 0)) as session:  # which only maps the file
                self._info, label = session.info, Fingerprint(*session.model.fingerprint()).label
            adapter = None if mode == "prompt" else Path(reader) if reader else find_reader(label)
            if adapter and (found := load_reader(adapter)).model != label:
                raise InputError(f"{adapter} is a reader for {found.model_name}, not for {model}. Train one for it.")
            self._given = open_together(overlay, self._info.path, progress)[0] if overlay else []
            if embedder := store_embedder(self._store, threads, progress, stack):
                fill_meanings(self._store, embedder, progress=progress)
            self._recall = Recall(self._store, embedder)
            self._serving = stack.enter_context(ExitStack())
            self._stack = stack.pop_all()
        self.mode: Basis = "reader" if adapter else "prompt"
        # A request that switches one adapter off switches off all others too.
        self._has_default_reader = bool(adapter and not reader) and not any("--lora" in flag for flag in arguments)
        self.parallel = 1  # replies at a time, each in a context of its own
        self._arguments = ["--temp", "0", *arguments, *(["--lora", str(adapter)] if adapter else [])]
        self._context, self._resources = context, Resources(progress, threads)
        self._lock, self._history = threading.RLock(), History(self._store)
        self._running: tuple[object, Server] | None = None
        erase = partial(erase_items, self._store)
        self._instructions = Instructions(self._store, self._recall, Intents(embedder), erase, read_only=read_only)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stack.close()

    @property
    def server(self) -> Server:
        """The llama-server. It starts on first use, and again when `consolidate` gives the store an overlay."""
        with self._lock:
            own = self._store.overlay
            wanted = own, own and own.exists(), self.parallel
            if not (self._running and self._running[0] == wanted):
                self._running = None
                self._serving.close()
                flags = ["-np", str(self.parallel), "-c", str(self.parallel * self._context), *self._arguments]
                starting = serving(self._info, self._overlays(), self._resources, flags)
                self._running = wanted, self._serving.enter_context(starting)
            return self._running[1]

    def recall(self, question: str) -> list[Item]:
        """Return the eight items that are nearest to the question, the best first."""
        with self._lock:
            return list(self._recall.recall(question).considered)

    def ask(self, question: str, *, max_tokens: int = _REPLY_TOKENS) -> Answer:
        """Answer one question. It never changes the store. Raises InputError if the question is empty."""
        if not question.strip():
            raise InputError("The question is empty. Ask one.")
        request = {"messages": [{"role": "user", "content": question}], "max_tokens": max_tokens}
        turn = Turn(self.prepare(request, obey=False), self.server)
        text = "".join(turn.pieces).strip()
        if turn.answer.basis != "model" and find_phrase(ABSTENTION, text):
            return replace(turn.answer, answer=None, sources=())
        return replace(turn.answer, answer=text)

    def chat(self, messages: Sequence[Message], *, streamed: Callable[[str], object] | None = None) -> Answer:
        """Return the next reply in a chat, greedily. Each message has a "role" and a "content". It is never None."""
        turn = self.stream(messages)
        for piece in turn.pieces:
            if streamed:
                streamed(piece)
        return turn.answer

    def stream(self, messages: Sequence[Message], **options: Any) -> Turn:
        """Start the next reply in a chat. `options` are further keys of a chat completion's request."""
        return Turn(self.prepare({"messages": list(messages), "max_tokens": _REPLY_TOKENS, **options}), self.server)

    def prepare(self, request: Mapping[str, Any], *, obey: bool = True) -> Prepared:
        """Add the items that bear on a chat completion's request as its notes, or else `obey` its last message.

        Raises InputError unless it has "messages", each with a role.
        """
        messages, brought = request.get("messages"), request.get("engram_notes") or []
        if not isinstance(messages, list) or not all(isinstance(one, Mapping) and "role" in one for one in messages):
            raise InputError('Give "messages" as a list of objects, each with a "role".')
        if not isinstance(brought, list):
            raise InputError('Give "engram_notes" as a list of strings, oldest first.')
        opening, exchanges = split_chat(messages)
        if not exchanges:
            return Prepared(Answer(None), dict(request))
        *earlier, last = exchanges
        # A program that wants its reply in a given form could not read a receipt.
        obey &= len(last.messages) == 1 and not any(map(request.get, ("response_format", "json_schema", "grammar")))
        with self._lock:
            if obey and (done := self._instructions.obey(last.question, earlier[-1] if earlier else None)):
                return Prepared(Answer(done.receipt, basis="instruction", stored=done.stored, erased=done.erased))
            kept, reached, corrected = self._history.readable(earlier)
            found = self._recall.recall(last.question)
            sources = dict.fromkeys(found.bearing)
            # "And his number?" needs what was said before it, unless that is cut from the chat.
            for before in (earlier[-1].question, earlier[-1].reply) if reached or kept else ():
                sources |= dict.fromkeys(self._recall.recall(f"{last.question} {before}").bearing[:_FOR_A_FOLLOW_UP])
            sources = {item: None for item in sources if item.id not in corrected}

        def record(reply: str) -> None:
            self._history.record(last.question, reply, {*reached, *(item.id for item in sources)})

        instructing = [m for one in earlier if one not in kept for m in one.messages if m["role"] == "system"]
        chat = [*opening, *instructing, *(message for one in (*kept, last) for message in one.messages)]
        notes = [*(item.text for item in oldest_first(sources)), *brought]
        basis = self.mode
        if self._has_default_reader and sum(len(item.text) for item in sources) > _JOTTED * len(sources):
            basis, request = "prompt", {"lora": [{"id": 0, "scale": 0}], **request}
        answer = Answer(None, tuple(sources), found.considered, basis=basis if sources else "model")
        return Prepared(answer, {**request, "messages": chat, "engram_notes": notes}, record)

    def _overlays(self) -> list[Path]:
        """The given overlays after the store's own, which is left out with a warning if it cannot be used."""
        if (own := self._store.overlay) is None or own in [path.resolve() for path in self._given]:
            return self._given
        try:
            return [*open_together(own, self._info.path, self._resources.progress)[0], *self._given]
        except InputError as error:
            self._resources.warn(f"{error} The items that were moved to {own} are not in force.")
            return self._given

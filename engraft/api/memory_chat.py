"""A model that answers from a memory store."""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from engraft.api.memory import store_embedder
from engraft.api.reader import instruct_session
from engraft.errors import InputError
from engraft.facts.fact import find_phrase
from engraft.files import PathLike
from engraft.loading.origin import open_together
from engraft.loading.session import Resources, Session
from engraft.memory.embedder import Embedder
from engraft.memory.reader.candidates import NO_ANSWER
from engraft.memory.reader.file import Reader, find_reader, load_reader
from engraft.memory.reader.inference import LoadedReader
from engraft.memory.recall import Recall, fill_meanings
from engraft.memory.store import Item, Store
from engraft.memory.words import tidy
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, silent
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.conversation import Conversation, Sampling

Messages = Sequence[Mapping[str, str]]

_CELLS, _ANSWER_TOKENS, _FILLED_AT_ONCE = 4096, 64, 64
_WITH_NOTES = "Notes:\n{notes}\n\nAnswer from the notes in a few words. If they do not say, reply: {none}\n{question}"


@dataclass(frozen=True)
class Answer:
    """A memory's `answer`, or None where it abstains, with its `sources` among the items that were `recalled`.

    A reader gives its `confidence`, from 0 to 1. `prompt_tokens` counts what the model was given.
    """

    answer: str | None
    sources: tuple[Item, ...] = ()
    recalled: tuple[Item, ...] = ()
    confidence: float | None = None
    prompt_tokens: int = 0

    def as_dict(self) -> dict[str, Any]:
        """What `engraft memory ask --json` prints."""
        return asdict(self)


@dataclass(frozen=True)
class Turn:
    """A reply in a chat. `pieces` gives its text a token at a time, and returns whether it came to its end."""

    pieces: Generator[str, None, bool]
    sources: tuple[Item, ...]
    prompt_tokens: int


class Memory:
    """A loaded model and an open store, for many questions. It sees what is added or forgotten meanwhile.

    With `mode` "reader" the prompt holds the question alone; with "prompt" it holds the recalled items too.
    `overlay` applies wherever the model writes the reply itself. Use it from one thread at a time.
    Raises InputError if the store or the model cannot be opened, or the reader is not for them.
    """

    def __init__(
        self,
        store: PathLike,
        model: PathLike,
        *,
        mode: str = "reader",
        reader: PathLike | None = None,
        overlay: PathLike | Sequence[PathLike] = (),
        threads: int | None = None,
        progress: Progress = silent,
    ) -> None:
        if mode not in ("reader", "prompt"):
            raise InputError(f"There is no mode {mode!r}. Choose reader or prompt.")
        with ExitStack() as stack:
            self._store, resources = stack.enter_context(Store(Path(store))), Resources(progress, threads)
            session = stack.enter_context(instruct_session(model, resources, trainable=mode == "reader"))
            self._overlays = open_together(overlay, session.info.path, progress)[0] if overlay else []
            self._model, info = session.model, session.info
            trained = _reader_for(session, reader) if mode == "reader" else None
            self._embedder = store_embedder(self._store, threads, progress, stack)
            self._reader = trained and LoadedReader(trained, session, _partner(trained, self._embedder, store))
            self._recall = Recall(self._store, self._embedder.width if self._embedder else 0)
            self._threads, self._prompter, self.model_name = threads, Prompter(self._model), info.name
            self._filled_at, self._stack = (-1, -1), stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def recall(self, question: str) -> list[Item]:
        """The eight items that bear most on the question, the best first."""
        if not re.search(r"\w", question := tidy(question)):
            return []
        if self._embedder is None:
            return self._recall.recall(question, np.zeros(0))
        if self._store.state != self._filled_at:
            fill_meanings(self._store, self._embedder, _FILLED_AT_ONCE)
            self._filled_at = self._store.state
        return self._recall.recall(question, next(self._embedder.meanings([question])).whole)

    def ask(self, question: str) -> Answer:
        """Answer one question from the store. Raises InputError if it is empty."""
        if not (question := tidy(question)):
            raise InputError("The question is empty. Ask one.")
        if not (recalled := tuple(self.recall(question))):
            return Answer(None)
        if self._reader:
            read = self._reader.read(question, recalled)
            return Answer(read.text, read.sources, recalled, read.confidence, read.prompt_tokens)
        turn = self._generated([{"role": "user", "content": question}], recalled, Sampling(_ANSWER_TOKENS))
        text = "".join(turn.pieces).strip()
        if not text or find_phrase(NO_ANSWER.rstrip("."), text):
            return Answer(None, (), recalled, None, turn.prompt_tokens)
        return Answer(text, recalled, recalled, None, turn.prompt_tokens)

    def chat(self, messages: Messages, *, streamed: Callable[[str], object] | None = None) -> Answer:
        """The next reply in a chat, greedily. Each message has a "role" and a "content". The answer is never None."""
        turn, said = self.stream(messages), ""
        for piece in turn.pieces:
            said += piece
            if streamed:
                streamed(piece)
        return Answer(said, turn.sources, prompt_tokens=turn.prompt_tokens)

    def answer_span(self, note: str) -> tuple[int, int]:
        """Where the part of a note lies that a question would ask for. Raises InputError in the mode "prompt"."""
        if not self._reader:
            raise InputError("Only a reader can find a note's answer. Open the memory in the mode reader.")
        return self._reader.value(note)

    def stream(
        self,
        messages: Messages,
        *,
        max_tokens: int = Sampling.max_tokens,
        temperature: float = 0,
        seed: int | None = None,
    ) -> Turn:
        """Start the next reply in a chat. The model answers unaided what is no question for a memory at all.

        Raises InputError unless the roles are system, user and assistant, and the last is the user's.
        """
        roles = [message["role"] for message in messages]
        if roles[-1:] != ["user"] or not {"system", "user", "assistant"}.issuperset(roles):
            raise InputError("A chat's roles are system, user and assistant, and its last message is the user's.")
        question = tidy(messages[-1]["content"])
        recalled = tuple(self.recall(question))
        if self._reader and recalled and (read := self._reader.read(question, recalled)).personal:
            return Turn(self._spelt(read.text or NO_ANSWER, max_tokens), read.sources, read.prompt_tokens)
        return self._generated(messages, () if self._reader else recalled, Sampling(max_tokens, temperature, seed))

    def _spelt(self, text: str, limit: int) -> Generator[str, None, bool]:
        tokens = self._model.tokenise(text)
        yield text if len(tokens) <= limit else self._model.text(tokens[:limit])
        yield from [""] * (min(len(tokens), limit) - 1)
        return len(tokens) <= limit

    def _generated(self, messages: Messages, shown: tuple[Item, ...], sampling: Sampling) -> Turn:
        turns = [(message["role"], message["content"]) for message in messages]
        if shown:
            notes = "\n".join(f"- {item.text}" for item in shown)
            turns[-1] = "user", _WITH_NOTES.format(notes=notes, none=NO_ANSWER, question=turns[-1][1])
        prompt = self._prompter.conversation(turns)
        return Turn(self._conversation.reply(prompt, sampling), shown, len(prompt))

    @cached_property
    def _conversation(self) -> Conversation:
        context = self._stack.enter_context(Context(self._model, cells=_CELLS, threads=self._threads))
        context.set_overlays(self._overlays)
        return Conversation(context)


def _reader_for(session: Session, given: PathLike | None) -> Reader:
    info, label = session.info, Fingerprint(*session.model.fingerprint()).label
    if (path := find_reader(label) if given is None else Path(given)) is None:
        raise InputError(
            f"There is no reader for {info.path} yet. Train one with `engraft memory train`, or use --mode prompt."
        )
    if (reader := load_reader(path)).model != label:
        raise InputError(f"{path} is a reader for {reader.model_name}, not for {info.path}. Train one for this model.")
    return reader


def _partner(reader: Reader, embedder: Embedder | None, store: PathLike) -> Embedder | None:
    """The embedder whose vectors the reader knows. It can do without any, though less well."""
    if reader.embedder and embedder and embedder.label != reader.embedder:
        raise InputError(
            f"The reader was trained with another embedder than that of {store}. Train one with the same --embedder."
        )
    return embedder if reader.embedder else None

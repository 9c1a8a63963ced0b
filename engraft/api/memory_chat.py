"""A model that answers from a memory store, and from overlays beside it."""

import re
import shlex
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from engraft.api.memory import store_embedder
from engraft.api.reader import TRAINING_COST, instruct_session
from engraft.errors import InputError
from engraft.facts.fact import find_phrase
from engraft.files import PathLike
from engraft.loading.origin import open_together
from engraft.loading.session import Resources, Session
from engraft.memory.compound import Compound
from engraft.memory.embedder import Embedder
from engraft.memory.embedders import DEFAULT_EMBEDDER
from engraft.memory.followups import Reworded, Topic, may_follow_up, rewordings, topic_after
from engraft.memory.history import History, exchanges_in
from engraft.memory.instructions import Instruction, instruction_in
from engraft.memory.keeper import Grounds, Keeper, Outcome, Previous
from engraft.memory.phrases import is_statement, mentions, telling
from engraft.memory.prompts import message_with_notes, question_with_notes
from engraft.memory.questions import is_task
from engraft.memory.reader.candidates import NO_ANSWER
from engraft.memory.reader.file import Reader, find_reader, load_reader
from engraft.memory.reader.inference import LoadedReader, Reading
from engraft.memory.recall import Recall, fill_meanings
from engraft.memory.speaker import Speaker
from engraft.memory.store import Item, Store
from engraft.memory.words import tidy
from engraft.memory.written import InForce, WatchedOverlays
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, silent
from engraft.runtime.build import build_engine
from engraft.runtime.chat import Prompter
from engraft.runtime.conversation import Sampling
from engraft.runtime.model import Model

Messages = Sequence[Mapping[str, Any]]
Basis = Literal["reader", "prompt", "overlay", "model", "instruction"]

_ANSWER_TOKENS, _FILLED_AT_ONCE = 64, 64


@dataclass(frozen=True)
class Answer:
    """A memory's `answer`, or None where it abstains, with its `sources` among the items that were `recalled`.

    A reader gives its `confidence`, from 0 to 1. `prompt_tokens` counts what the model was given. The `basis` is the
    "reader", the items in the "prompt", an "overlay", the "model" alone, or an "instruction" in a chat, which
    `stored` or `erased` items.
    """

    answer: str | None
    sources: tuple[Item, ...] = ()
    recalled: tuple[Item, ...] = ()
    confidence: float | None = None
    prompt_tokens: int = 0
    basis: Basis = "reader"
    stored: tuple[Item, ...] = ()
    erased: tuple[Item, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """What `engraft memory ask --json` prints."""
        return asdict(self)


@dataclass(frozen=True)
class Turn:
    """A reply in a chat. `pieces` gives its text a token at a time, and returns whether it came to its end."""

    pieces: Generator[str, None, bool]
    sources: tuple[Item, ...]
    prompt_tokens: int
    basis: Basis = "model"
    stored: tuple[Item, ...] = ()
    erased: tuple[Item, ...] = ()

    @property
    def is_generated(self) -> bool:
        return self.basis not in ("reader", "instruction")


@dataclass(frozen=True)
class _Finding:
    """What there is for a `question`: a reader's `reading`, or else whether the overlays know more than the items."""

    question: str
    items: tuple[Item, ...]
    overlays: InForce
    reading: Reading | None = None
    is_written: bool = False


class Memory:
    """A loaded model and an open store, for many questions. It sees what is added, forgotten or written meanwhile.

    With `mode` "reader" the prompt holds the question alone; with "prompt" it holds the recalled items too. Where no
    reader fits, it remarks on that and its `mode` is "prompt". Each `overlay` answers for its own subjects. A chat
    may store and erase items unless it is `read_only`, and may be `context` tokens long.

    Use it from one thread at a time; the pieces of several turns may be drawn by turns.
    Raises InputError if the store or the model cannot be opened, or a given `reader` is not for them.
    """

    def __init__(
        self,
        store: PathLike,
        model: PathLike,
        *,
        mode: str = "reader",
        reader: PathLike | None = None,
        overlay: PathLike | Sequence[PathLike] = (),
        read_only: bool = False,
        context: int = 4096,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> None:
        if mode not in ("reader", "prompt"):
            raise InputError(f"There is no mode {mode!r}. Choose reader or prompt.")
        if not 64 <= context <= 1 << 20:
            raise InputError(f"A context of {context:,} tokens is out of range. Choose from 64 to 1,048,576.")
        with ExitStack() as stack:
            self._store, resources = stack.enter_context(Store(Path(store))), Resources(progress, threads)
            session = instruct_session(model, resources)
            given = open_together(overlay, session.info.path, progress)[0] if overlay else []
            self._embedder = store_embedder(self._store, threads, progress, stack)
            trained = _fitting_reader(session, reader, self._embedder, store) if mode == "reader" else None
            if not trained:
                session = instruct_session(session.info.path, resources, trainable=False)
                if mode == "reader":
                    resources.remark(_without_reader(model, self._store))
            self._model, self.model_name = stack.enter_context(session).model, session.info.name
            self._reader = trained and LoadedReader(trained, session, self._embedder if trained.embedder else None)
            self._compound = self._reader and Compound(self._reader.read, self.recall)
            self.mode: Basis = "reader" if trained else "prompt"
            self.takes_tools = "tools" in (self._model.chat_template or "")
            self._recall = Recall(self._store, self._embedder.width if self._embedder else 0)
            self._overlays = WatchedOverlays(given, self._store, self._model, progress)
            self._overlays.current()
            self._keeper, self._history = Keeper(self._store, self.recall, read_only=read_only), History()
            self._prompter, self._filled_at, self._stack = Prompter(self._model), (-1, -1), stack.pop_all()
        self._speaker = Speaker(self._model, context, threads, self._stack)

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
        """Answer one question from the store or an overlay. It never changes the store. Raises InputError if empty."""
        if not (question := tidy(question)):
            raise InputError("The question is empty. Ask one.")
        found = self._find([Reworded(question)])
        if not found.is_written and not found.items:
            return Answer(None, basis=self.mode)
        if not found.is_written and (read := found.reading):
            return Answer(read.text, read.sources, found.items, read.confidence, read.prompt_tokens)
        shown = () if found.is_written else found.items
        asked = [{"role": "user", "content": question_with_notes(question, shown) if shown else question}]
        turn = self._generated(asked, (), Sampling(_ANSWER_TOKENS), found.overlays)
        basis: Basis = "prompt" if shown else "overlay"
        if not (text := "".join(turn.pieces).strip()) or find_phrase(NO_ANSWER.rstrip("."), text):
            return Answer(None, (), found.items, None, turn.prompt_tokens, basis)
        return Answer(text, shown, found.items, None, turn.prompt_tokens, basis)

    def chat(self, messages: Messages, *, streamed: Callable[[str], object] | None = None) -> Answer:
        """The next reply in a chat, greedily. Each message has a "role" and a "content". The answer is never None."""
        turn, said = self.stream(messages), ""
        for piece in turn.pieces:
            said += piece
            if streamed:
                streamed(piece)
        return Answer(said, turn.sources, (), None, turn.prompt_tokens, turn.basis, turn.stored, turn.erased)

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
        tools: Sequence[Mapping[str, Any]] = (),
    ) -> Turn:
        """Start the next reply in a chat. An instruction to remember, correct or forget is carried out at once.

        The model answers unaided what is no question for a memory at all. `tools` go to its chat template.
        Raises InputError unless the roles are system, user, assistant and tool, and the last is the user's or a tool's.
        """
        roles = [message["role"] for message in messages]
        if not {"user"} <= set(roles) <= {"system", "user", "assistant", "tool"} or roles[-1] not in ("user", "tool"):
            raise InputError(
                "A chat's roles are system, user, assistant and tool, and its last message is the user's or a tool's."
            )
        sampling = Sampling(max_tokens, temperature, seed)
        if roles[-1] == "tool":
            return self._generated(messages, tools, sampling, self._overlays.current())
        *earlier, (message, _) = exchanges_in(messages)
        instruction = instruction_in(message)
        topic = topic_after(earlier, self._texts_for) if instruction or may_follow_up(message) else Topic()
        if not (done := instruction and self._obey(instruction, earlier, topic)):
            found = self._find(rewordings(message, topic) or [Reworded(message)], reads=not is_task(message))
            turn = self._reply(found, messages, tools, sampling)
            value = found.reading.text if found.reading and turn.basis == "reader" else None
            grounds = Grounds(tuple(item.id for item in turn.sources), found.question, value or "")
            if turn.basis == "reader" and is_statement(found.question):  # which a reader takes for a question
                done = self._keeper.offer_to_store(found.question)
        if done:
            turn = Turn(self._spelt(done.text, max_tokens), (), 0, "instruction", done.stored, done.erased)
            grounds = done.grounds
        if turn.basis == "model":
            return turn
        return replace(turn, pieces=self._recorded(turn.pieces, earlier, message, grounds))

    def _obey(self, instruction: Instruction, earlier: list[tuple[str, str]], topic: Topic) -> Outcome | None:
        message, reply = earlier[-1] if earlier else ("", "")
        grounds = self._history.grounds(earlier)
        if (done := self._keeper.obey(instruction, Previous(message, reply, grounds, topic))) is None:
            return None
        asked = grounds.question if grounds and instruction.kind == "forget that" else instruction.text
        about = " ".join([asked, *(item.text for item in done.erased)])
        if (
            instruction.kind.startswith(("forget", "yes"))
            and not done.stored
            and (facts := self._overlays.current().named_in(about))
        ):
            kept = f'An overlay knows of "{facts[0].subject}". Only `engraft overlay remove` erases from that.'
            return replace(done, text=f"{kept}\n{done.text}")
        return done

    def _texts_for(self, message: str) -> list[str]:
        written = (fact.subject for fact in self._overlays.current().named_in(message))
        return [*(item.text for item in self.recall(message)), *written]

    def _find(self, wordings: Sequence[Reworded], *, reads: bool = True) -> _Finding:
        """Look for each wording of one question, and return the surest finding."""
        recalled = [self.recall(wording.text) for wording in wordings]
        overlays = self._overlays.current()  # second, since an item is erased only after the overlay has it
        names, found = [wording.about for wording in wordings], []
        for wording, items in zip(wordings, recalled, strict=True):
            own = [item for item in items if not wording.about or mentions(item.text, wording.about)]
            read = self._compound.answer(wording.text, own or items) if self._compound and items and reads else None
            if read and read.text and not (own and _is_news(read.text, wording.text, names)):
                read = replace(read, text=None, sources=())
            is_written = overlays.outranks(wording.text, read.sources if read else own)
            is_written |= overlays.sealed and bool(self._reader) and reads and not (read and read.text)
            found.append(_Finding(wording.text, tuple(own), overlays, read, is_written))

        def sureness(one: _Finding) -> float:
            if one.reading and one.reading.text and not one.is_written:
                return 2 + (one.reading.confidence or 0)
            shares = (
                len(telling(item.text) & telling(one.question)) / len(telling(one.question) | {""})
                for item in one.items
            )
            return 1 if one.is_written else max(shares, default=0)

        return max(found, key=sureness)

    def _reply(self, found: _Finding, messages: Messages, tools: Messages, sampling: Sampling) -> Turn:
        read, text, shown = found.reading, found.question, tuple[Item, ...]()
        if read and not found.is_written and (read.text or (read.personal and not (tools and self.takes_tools))):
            said = self._spelt(read.text or NO_ANSWER, sampling.max_tokens)
            return Turn(said, read.sources, read.prompt_tokens, "reader")
        if not (read or found.is_written):
            text, shown = message_with_notes(found.question, found.items)
        if shown or found.is_written:
            # A follow-up goes with its subject's name, which an overlay needs. Other text keeps its own line breaks.
            given = messages[-1]["content"]
            text = text.removesuffix(found.question) + given if found.question == tidy(given) else text
            messages = [*messages[:-1], {"role": "user", "content": text}]
        turn = self._generated(messages, tools, sampling, found.overlays)
        return replace(turn, sources=shown, basis="prompt" if shown else "overlay" if found.is_written else "model")

    def _recorded(
        self, pieces: Generator[str, None, bool], earlier: list[tuple[str, str]], message: str, grounds: Grounds
    ) -> Generator[str, None, bool]:
        said = ""
        with closing(pieces):
            while True:
                try:
                    said += (piece := next(pieces))
                except StopIteration as end:
                    self._history.record([*earlier, (message, tidy(said))], grounds)
                    return bool(end.value)
                yield piece

    def _spelt(self, text: str, limit: int) -> Generator[str, None, bool]:
        tokens = self._model.tokenise(text)
        yield text if len(tokens) <= limit else self._model.text(tokens[:limit])
        yield from [""] * (min(len(tokens), limit) - 1)
        return len(tokens) <= limit

    def _generated(self, messages: Messages, tools: Messages, sampling: Sampling, overlays: InForce) -> Turn:
        if tools or any(message["role"] == "tool" or message.get("tool_calls") for message in messages):
            prompt = self._prompter.with_tools(messages, tools)
        else:
            prompt = self._prompter.conversation([(message["role"], message["content"]) for message in messages])
        return Turn(self._speaker.reply(prompt, sampling, overlays), (), len(prompt))


def _is_news(answer: str, question: str, names: Sequence[str]) -> bool:
    """Whether an answer to a follow-up is more than another name of whom it is about."""
    return not any(name and mentions(name, answer) for name in names) or bool(re.search(r"name|called|^Who", question))


def _fitting_reader(
    model: Session, given: PathLike | None, embedder: Embedder | None, store: PathLike
) -> Reader | None:
    """Raises InputError if the `given` reader does not fit. If none is given and none fits, says so."""
    info = model.info
    build_engine(tools=False, progress=model.resources.progress)
    with Model(info.path, trainable=True) as mapped:  # which takes no time
        label = Fingerprint(*mapped.fingerprint()).label
    path = find_reader(label) if given is None else Path(given)
    if (reader := path and load_reader(path)) and reader.model != label:
        raise InputError(f"{path} is a reader for {reader.model_name}, not for {info.path}. Train one for this model.")
    # A reader can do without its embedder, though less well, but not with another.
    if reader and not (reader.embedder and embedder and embedder.label != reader.embedder):
        return reader
    if given is not None:
        raise InputError(
            f"The reader was trained with another embedder than that of {store}. Train one with the same --embedder."
        )
    return None


def _without_reader(model: PathLike, store: Store) -> str:
    command = ["engraft", "memory", "train", "--model", str(model)]
    if (embedder := store.setting("embedder") or DEFAULT_EMBEDDER) != DEFAULT_EMBEDDER:
        command += ["--embedder", embedder]
    return (
        f"No reader fits {model} and this store, so the recalled items go into the prompt, and count as the sources. "
        f"To train one, run `{shlex.join(command)}`. {TRAINING_COST} --mode prompt leaves this remark out."
    )

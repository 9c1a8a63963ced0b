"""The model's replies with the overlay and without it, in a chat whose history is kept elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from engraft.api.memory_chat import Memory
from engraft.api.reader import instruct_session
from engraft.loading.session import Resources
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.conversation import Conversation, Sampling
from engraft.server.ui.state import Turn

_CONTEXT = 4096  # tokens


class Replier:
    """One model, loaded on first use, that replies greedily. The overlay's file is read anew for each question.

    With a `store`, the overlay's side is that memory's chat, and the overlay need not exist yet.
    """

    def __init__(self, overlay: Path, model: Path, store: Path | None, threads: int | None) -> None:
        self._overlay, self._model, self._store, self._threads = overlay, model, store, threads
        self._loaded, self._overlays = ExitStack(), list[Path]()
        self._context: Context | None = None
        self._memory: Memory | None = None

    def replies(self, earlier: Sequence[Turn], turn: Turn) -> Iterator[Turn]:
        """Yield the turn each time that a reply grows, the overlay's first. Each side has its own history.

        Raises InputError if the model cannot chat or the chat is too long.
        """
        if (overlays := [self._overlay] * self._overlay.exists()) != self._overlays:
            self.unload()
            self._overlays = overlays
        context = self._context = self._context or self._load()
        for side, in_force in (("overlay", overlays), ("base", [])):
            answered = [(past.question, getattr(past, side)) for past in earlier if getattr(past, side)]
            history = [message for asked, said in answered for message in (("user", asked), ("assistant", said))]
            messages = [*history, ("user", turn.question)]
            if self._memory and side == "overlay":
                begun = self._memory.stream([{"role": role, "content": text} for role, text in messages])
                pieces, turn = begun.pieces, replace(turn, sources=begun.sources)
            else:
                context.set_overlays(in_force)
                pieces = Conversation(context).reply(Prompter(context.model).conversation(messages), Sampling())
            for count, piece in enumerate(pieces, 1):
                cut = " …" if count == Sampling.max_tokens else ""
                turn = replace(turn, **{side: getattr(turn, side) + piece + cut})
                yield turn

    def unload(self) -> None:
        self._context = self._memory = None
        self._loaded.close()

    def _load(self) -> Context:
        if self._store:
            memory = Memory(self._store, self._model, overlay=self._overlays, context=_CONTEXT, threads=self._threads)
            self._memory = self._loaded.enter_context(memory)
        session = self._loaded.enter_context(instruct_session(self._model, Resources(), trainable=False))
        return self._loaded.enter_context(Context(session.model, cells=_CONTEXT, threads=self._threads))

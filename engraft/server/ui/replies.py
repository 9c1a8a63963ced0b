"""The model's replies with the overlay and without it, in a chat whose history is kept elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from engraft.api.reader import instruct_session
from engraft.loading.session import Resources
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.conversation import Conversation, Sampling
from engraft.server.ui.state import Turn

_CONTEXT = 4096  # tokens


class Replier:
    """One model, loaded on first use, that replies greedily. The overlay's file is read anew for each question."""

    def __init__(self, overlay: Path, model: Path, threads: int | None) -> None:
        self._overlay, self._model, self._threads = overlay, model, threads
        self._loaded = ExitStack()
        self._context: Context | None = None

    def replies(self, earlier: Sequence[Turn], turn: Turn) -> Iterator[Turn]:
        """Yield the turn each time that a reply grows, the overlay's first. Each side has its own history.

        Raises InputError if the model cannot chat or the chat is too long.
        """
        context = self._context = self._context or self._load()
        for side, overlays in (("overlay", [self._overlay]), ("base", [])):
            context.set_overlays(overlays)
            answered = [(past.question, getattr(past, side)) for past in earlier if getattr(past, side)]
            history = [message for asked, said in answered for message in (("user", asked), ("assistant", said))]
            prompt = Prompter(context.model).conversation([*history, ("user", turn.question)])
            for count, piece in enumerate(Conversation(context).reply(prompt, Sampling()), 1):
                cut = " …" if count == Sampling.max_tokens else ""
                turn = replace(turn, **{side: getattr(turn, side) + piece + cut})
                yield turn

    def unload(self) -> None:
        self._context = None
        self._loaded.close()

    def _load(self) -> Context:
        session = self._loaded.enter_context(instruct_session(self._model, Resources(), trainable=False))
        return self._loaded.enter_context(Context(session.model, cells=_CONTEXT, threads=self._threads))

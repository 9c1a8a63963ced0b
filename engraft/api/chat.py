"""A model with overlays inside this process."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from engraft.api.reader import instruct_session
from engraft.api.serve import Overlays
from engraft.files import PathLike
from engraft.loading.origin import open_together
from engraft.loading.session import Resources
from engraft.progress import Progress, silent
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context, attach_overlays
from engraft.runtime.conversation import Conversation, Sampling
from engraft.runtime.library import library

_CONTEXT = 4096  # tokens


def load_llama(overlay: Overlays, model: PathLike | None = None, *, progress: Progress = silent, **options: Any) -> Any:
    """A `llama_cpp.Llama` with one overlay or several attached. `options` are those of its constructor."""
    paths, info = open_together(overlay, model, progress)
    llama = library().bindings.Llama(str(info.path), **{"verbose": False} | options)
    attach_overlays(llama.model, llama.ctx, paths)
    return llama


@dataclass(frozen=True)
class Replies:
    base: str
    overlay: str


class Comparison:
    """Two greedy chats on one loaded model, one without the overlays and one with them. Each has its own history.

    It takes the devices as `write` does. Raises InputError if an overlay does not fit, or there is no chat template.
    """

    def __init__(
        self,
        overlay: Overlays,
        model: PathLike | None = None,
        *,
        threads: int | None = None,
        gpu_layers: int | None = None,
        rpc: str | Sequence[str] = (),
        progress: Progress = silent,
    ) -> None:
        resources = Resources.of(progress, threads, gpu_layers, rpc)
        self._paths, info = open_together(overlay, model, progress)
        with ExitStack() as stack:
            session = stack.enter_context(instruct_session(info.path, resources, trainable=False))
            self._context = stack.enter_context(Context(session.model, cells=_CONTEXT, threads=threads))
            self._stack = stack.pop_all()
        self._histories: tuple[list[tuple[str, str]], ...] = ([], [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask(self, question: str) -> Iterator[Replies]:
        """Yield both replies so far, each time that one grows. Raises InputError once the chat is too long."""
        texts = ["", ""]
        for side, history in enumerate(self._histories):
            self._context.set_overlays(self._paths if side else [])
            prompt = Prompter(self._context.model).conversation([*history, ("user", question)])
            yield Replies(*texts)
            for piece in Conversation(self._context).reply(prompt, Sampling()):
                texts[side] += piece
                yield Replies(*texts)
        for history, text in zip(self._histories, texts, strict=True):
            history += [("user", question), ("assistant", text)]

"""A model with overlays inside this process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from engraft.api.serve import Overlays
from engraft.errors import InputError
from engraft.files import PathLike
from engraft.loading.origin import open_together
from engraft.progress import Progress, silent
from engraft.runtime.context import attach_overlays, default_threads
from engraft.runtime.library import library

_CONTEXT, _REPLY = 4096, 256  # tokens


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
    """Two greedy chats on one loaded model, one without the overlays and one with them. Each has its own history."""

    def __init__(
        self,
        overlay: Overlays,
        model: PathLike | None = None,
        *,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> None:
        self._paths, info = open_together(overlay, model, progress)
        if not info.has_chat_template:
            raise InputError(f"{info.path} has no chat template. Use an instruct model.")
        threads = threads or default_threads()
        self._llama = load_llama(self._paths, info.path, n_ctx=_CONTEXT, n_threads=threads, n_threads_batch=threads)
        self._histories: tuple[list[dict[str, str]], ...] = ([], [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._llama.close()

    def ask(self, question: str) -> Iterator[Replies]:
        """Both replies so far, each time that one of them grows."""
        texts, asked = ["", ""], {"role": "user", "content": question}
        for side, history in enumerate(self._histories):
            attach_overlays(self._llama.model, self._llama.ctx, self._paths if side else [])
            self._llama.reset()
            try:
                for chunk in self._llama.create_chat_completion(
                    [*history, asked], temperature=0, max_tokens=_REPLY, stream=True
                ):
                    texts[side] += chunk["choices"][0]["delta"].get("content") or ""
                    yield Replies(*texts)
            except ValueError as error:
                raise InputError(f"The chat cannot go on ({error}). Start a new one.") from None
        for history, text in zip(self._histories, texts, strict=True):
            history += [asked, {"role": "assistant", "content": text}]

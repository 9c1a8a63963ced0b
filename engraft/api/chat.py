"""A model with overlays, for use from Python."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from engraft.api.serve import Overlays, model_flags
from engraft.errors import InputError
from engraft.files import PathLike
from engraft.llama.devices import Hardware
from engraft.llama.library import library
from engraft.llama.server import llama_server
from engraft.overlay.origin import open_together
from engraft.progress import Progress, silent

_CONTEXT, _REPLY = 8192, 256  # tokens


def load_llama(overlay: Overlays, model: PathLike | None = None, *, progress: Progress = silent, **options: Any) -> Any:
    """Return a `llama_cpp.Llama` with one overlay or several attached. `options` are those of its constructor.

    Its completions and chats read notes. Its calls on bare tokens, `eval` and `generate`, take those tokens alone.
    """
    paths, info = open_together(overlay, model, progress)
    library()
    from engraft.llama.noted_llama import NotedLlama

    return NotedLlama(info.path, paths, **{"verbose": False} | options)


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
        hardware = Hardware.of(gpu_layers, rpc)
        paths, info = open_together(overlay, model, progress)
        if not info.has_chat_template:
            raise InputError(f"{info.path} has no chat template. Use an instruct model.")
        flags = [*model_flags(info), "--ctx-size", str(_CONTEXT), "--parallel", "1"]
        self._stack = ExitStack()
        self._server = self._stack.enter_context(
            llama_server(info.path, paths, threads=threads, hardware=hardware, arguments=flags, progress=progress)
        )
        self._histories: tuple[list[dict[str, str]], ...] = ([], [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def ask(self, question: str) -> Iterator[Replies]:
        """Yield both replies so far, each time that one grows. Raises InputError once the chat is too long."""
        texts, asked = ["", ""], {"role": "user", "content": question}
        for side, history in enumerate(self._histories):
            request = {"messages": [*history, asked], "temperature": 0, "max_tokens": _REPLY}
            yield Replies(*texts)
            for piece in self._server.stream_chat(request if side else request | {"engram_overlays": []}):
                texts[side] += piece
                yield Replies(*texts)
        for history, text in zip(self._histories, texts, strict=True):
            history += [asked, {"role": "assistant", "content": text}]

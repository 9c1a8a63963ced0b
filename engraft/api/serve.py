"""Runs a model with overlays: in the engine's own server or chat, or for a Python program."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from engraft.errors import InputError
from engraft.files import PathLike, Paths
from engraft.llama.build import engine_tool
from engraft.llama.devices import Devices
from engraft.llama.header import read_header
from engraft.llama.host import free_memory
from engraft.llama.info import ModelInfo
from engraft.llama.library import library
from engraft.llama.server import Server, llama_server
from engraft.overlay.origin import open_together
from engraft.progress import Progress, silent
from engraft.session import Resources
from engraft.web.page import page_arguments

_REASONING_FLAG = re.compile(r"-rea|--(no-)?reasoning(-.*)?|--think(-.*)?")  # the last are the environment's names
_REASONING_KEY = re.compile(r'"\w*(thinking|reasoning)\w*"\s*:')  # in --chat-template-kwargs
_CONTEXT, _REPLY = 8192, 256  # tokens


def serve(
    overlay: Paths, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-server with one overlay or several until it ends, and returns its exit status. It listens on
    loopback unless `arguments`, which are passed on to it, say otherwise."""
    return subprocess.call(tool_command("llama-server", overlay, model, arguments, progress))


def chat(
    overlay: Paths, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-cli on this terminal until it ends, and returns its exit status. `arguments` are passed on to it."""
    return subprocess.call(tool_command("llama-cli", overlay, model, arguments, progress))


def tool_command(
    tool: str, overlays: Paths, model: PathLike | None, arguments: Sequence[str], progress: Progress
) -> list[str]:
    """The files are checked first, since building a tool takes minutes."""
    paths, info = open_together(overlays, model, progress)
    flags = [part for path in paths for part in ("--engram-overlay", os.fspath(path))]
    flags += page_arguments(arguments) if tool == "llama-server" else []
    return [str(engine_tool(tool, progress)), "-m", str(info.path), *flags, *model_flags(info, arguments), *arguments]


def serving(
    info: ModelInfo, overlays: Sequence[Path], resources: Resources, arguments: Sequence[str]
) -> AbstractContextManager[Server]:
    """Return a private llama-server with the options that this model needs."""
    shared: dict[str, Any] = {name: getattr(resources, name) for name in ("threads", "hardware", "progress")}
    return llama_server(info.path, overlays, arguments=[*model_flags(info, arguments), *arguments], **shared)


def model_flags(info: ModelInfo, arguments: Sequence[str] = ()) -> list[str]:
    """The options that this model needs of the engine's tools, where `arguments` or the environment set no others."""
    settings = [argument.replace("_", "-") for argument in arguments]
    settings += [f"--{name[10:]}".lower().replace("_", "-") for name in os.environ if name.startswith("LLAMA_ARG_")]
    template_options = [*arguments, os.environ.get("LLAMA_ARG_CHAT_TEMPLATE_KWARGS", "")]
    chose_reasoning = any(map(_REASONING_FLAG.fullmatch, settings)) or any(map(_REASONING_KEY.search, template_options))

    flags, template = [], str(read_header(info.path).metadata.get("tokenizer.chat_template", ""))
    if "enable_thinking" in template and not chose_reasoning:
        flags += ["--reasoning", "off"]  # as in training and scoring
    # On an integrated GPU the engine would load a table whole. Weights and caches need the other half.
    crowded = info.table and sum(shard.stat().st_size for shard in info.shards) > free_memory() / 2
    if crowded and not {"--lazy-mode", "-lzm"} & set(settings):
        flags += ["--lazy-mode", "on"]
    return flags


def load_llama(overlay: Paths, model: PathLike | None = None, *, progress: Progress = silent, **options: Any) -> Any:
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


class Comparison(AbstractContextManager["Comparison"]):
    """Two greedy chats on one loaded model, one without the overlays and one with them. Each has its own history.

    It takes the devices as `write` does. Raises InputError if an overlay does not fit, or there is no chat template.
    """

    def __init__(
        self,
        overlay: Paths,
        model: PathLike | None = None,
        *,
        progress: Progress = silent,
        **devices: Unpack[Devices],
    ) -> None:
        resources = Resources.of(progress, **devices)
        paths, info = open_together(overlay, model, progress)
        if not info.has_chat_template:
            raise InputError(f"{info.path} has no chat template. Use an instruct model.")
        flags, self._stack = ["--ctx-size", str(_CONTEXT), "--parallel", "1"], ExitStack()
        self._server = self._stack.enter_context(serving(info, paths, resources, flags))
        self._histories: tuple[list[dict[str, str]], ...] = ([], [])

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

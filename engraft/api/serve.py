"""Starts the engine's own server or chat, with overlays."""

import os
import re
import subprocess
from collections.abc import Sequence

from engraft.files import PathLike
from engraft.llama.build import engine_tool
from engraft.llama.header import read_header
from engraft.llama.host import free_memory
from engraft.llama.info import ModelInfo
from engraft.overlay.origin import open_together
from engraft.progress import Progress, silent
from engraft.web.page import page_arguments

Overlays = PathLike | Sequence[PathLike]

_REASONING_FLAG = re.compile(r"-rea|--(no-)?reasoning(-.*)?|--think(-.*)?")  # the last are the environment's names
_REASONING_KEY = re.compile(r'"\w*(thinking|reasoning)\w*"\s*:')  # in --chat-template-kwargs


def serve(
    overlay: Overlays, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-server with one overlay or several until it ends, and returns its exit status. It listens on
    loopback unless `arguments`, which are passed on to it, say otherwise."""
    return subprocess.call(tool_command("llama-server", overlay, model, arguments, progress))


def chat(
    overlay: Overlays, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-cli on this terminal until it ends, and returns its exit status. `arguments` are passed on to it."""
    return subprocess.call(tool_command("llama-cli", overlay, model, arguments, progress))


def tool_command(
    tool: str, overlays: Overlays, model: PathLike | None, arguments: Sequence[str], progress: Progress
) -> list[str]:
    """The files are checked first, since building a tool takes minutes."""
    paths, info = open_together(overlays, model, progress)
    flags = [part for path in paths for part in ("--engram-overlay", os.fspath(path))]
    flags += page_arguments(arguments) if tool == "llama-server" else []
    return [str(engine_tool(tool, progress)), "-m", str(info.path), *flags, *model_flags(info, arguments), *arguments]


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

"""Chooses the model that writes text for engraft, and keeps its replies."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic_core

from engraft.augment.requests import Task, Writer
from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, replacing
from engraft.llama.info import read_model_info
from engraft.llama.resolve import resolve_model
from engraft.progress import Progress, Update

# The same model. Q4_0 runs faster on a processor, but has to be converted, which takes the extra `convert`.
DEFAULT_WRITER = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct" + (
    ":Q4_0" if all(map(importlib.util.find_spec, ("torch", "transformers"))) else "-GGUF:Q4_K_M"
)
WRITER_VARIABLE, NO_WRITER = "ENGRAFT_WRITER", "none"

_ABLE_BYTES = 800_000_000  # of layers: about those of the default writer


def open_writer(
    name: PathLike | None,
    threads: int | None,
    progress: Progress,
    *,
    model: PathLike | None = None,
    is_needed: bool = False,
) -> Writer | None:
    """Return a writer, or None where it is switched off. Nothing is loaded until it is asked.

    `name` is a model, a server's address, or "none". Without it the writer is the one that ENGRAFT_WRITER names, or
    else `model` where that is an instruct model as large as the default writer, or else the default writer, which is
    downloaded on first use. If that fails and no writer `is_needed`, there is a warning, and None.

    Raises InputError if the writer cannot be used.
    """
    name = name or os.environ.get(WRITER_VARIABLE, "").strip()
    if str(name).lower() == NO_WRITER:
        return None
    if str(name).lower().startswith(("http://", "https://")):
        return Writer(str(name), threads, progress)
    if name:
        return Writer(resolve_model(name, progress), threads, progress)
    if model and _is_able(path := resolve_model(model, progress)):
        return Writer(path, threads, progress)
    try:
        return Writer(resolve_model(DEFAULT_WRITER, progress), threads, progress)
    except InputError as error:
        problem = f"The default writer could not be downloaded. Name another in {WRITER_VARIABLE}, or try again."
        if is_needed:
            raise InputError(f"{problem}\n{error}") from None
        progress(Update(None, note=f"{problem} Going on without one."))
        return None


def ask(writer: Writer, requests: Sequence[str], task: Task, progress: Progress) -> list[list[Any]]:
    """Return what the writer lists for each request. A reply that the token limit cuts off gets a warning.

    Each reply is cached as it comes, so a second run asks only for the rest. Raises InputError if a server cannot be
    reached or refuses.
    """
    identity, cut = writer.identity() if requests else "", 0
    make_folder(cache_folder() / "written")
    files = {request: _file(identity, task, request) for request in requests}
    if missing := [request for request, file in files.items() if not file.exists()]:
        progress(Update(task.title, 0, len(missing)))
        for done, (request, reply) in enumerate(zip(missing, writer.replies(missing, task), strict=True), 1):
            files[request], cut = _file(reply.model, task, request), cut + reply.cut
            with replacing(files[request]) as temporary:
                temporary.write_bytes(reply.text.encode(errors="replace"))
            progress(Update(task.title, done, len(missing)))
    if cut:
        progress(Update(None, note=f"{cut} of the writer's replies ran past {task.limit} tokens, and lost their end."))
    return [_listed(files[request].read_bytes().decode(), task) for request in requests]


def _listed(reply: str, task: Task) -> list[Any]:
    """Return a reply's list as far as it got, without an unfinished text. A server may have put it in a fence."""
    try:
        listed = pydantic_core.from_json(reply[reply.find("{") :].rstrip("`\n "), allow_partial=True)[task.key]
    except (ValueError, LookupError, TypeError):
        return []
    return listed[: task.count] if isinstance(listed, list) else []


def _file(identity: str, task: Task, request: str) -> Path:
    key = json.dumps([identity, task.body(request), task.limit])
    return cache_folder() / "written" / hashlib.sha256(key.encode()).hexdigest()


def _is_able(model: Path) -> bool:
    info = read_model_info(model)
    return info.has_chat_template and info.size[1] >= _ABLE_BYTES

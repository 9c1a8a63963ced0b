"""Chooses the model that writes text for engraft, and keeps its replies."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from engraft.augment.local_writer import LocalWriter
from engraft.augment.requests import Request, Task, Writer
from engraft.augment.server_writer import ServerWriter
from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, replacing
from engraft.loading.sources import resolve_model
from engraft.model.info import read_model_info
from engraft.progress import Progress, Update

DEFAULT_WRITER = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"
WRITER_VARIABLE, NO_WRITER = "ENGRAFT_WRITER", "none"

_STRONG_BYTES = 1_500_000_000  # of layers: about 3B weights at four bits


def open_writer(
    name: PathLike | None, threads: int | None, progress: Progress, *, model: PathLike | None = None
) -> Writer | None:
    """Return a writer, or None, with a remark, where there is none. Nothing is loaded until it is asked.

    `name` is a model, a server's address, or "none". Without it the writer is the one that ENGRAFT_WRITER names, or
    else `model` where that is an instruct model larger than the default writer, or else the default writer, which is
    fetched on first use.

    Raises InputError if a writer that was named cannot be used.
    """
    name = name or os.environ.get(WRITER_VARIABLE, "").strip()
    if str(name).lower() == NO_WRITER:
        reason = "it is switched off"
    elif str(name).lower().startswith(("http://", "https://")):
        return ServerWriter(str(name))
    elif name:
        return LocalWriter(resolve_model(name, progress), threads, progress)
    elif model and _is_strong(path := resolve_model(model, progress)):
        return LocalWriter(path, threads, progress)
    elif not all(importlib.util.find_spec(package) for package in ("torch", "transformers")):
        reason = "converting the default one needs PyTorch, from engraft's extra `convert`"
    else:
        try:
            return LocalWriter(resolve_model(DEFAULT_WRITER, progress), threads, progress)
        except InputError as error:
            reason = str(error).rstrip(".")
    progress(Update(None, note=f"Going on without a writer ({reason}). Name one with --writer for better results."))
    return None


def require_writer(name: PathLike | None, threads: int | None, progress: Progress) -> Writer:
    """Return what `open_writer` does, for a job that cannot do without. Raises InputError where there is none."""
    if (writer := open_writer(name, threads, progress)) is None:
        raise InputError("This needs a writer. Name an instruct model or a server with --writer.")
    return writer


def ask(
    writer: Writer,
    requests: Sequence[str | Request],
    limit: int,
    title: str,
    progress: Progress,
    *,
    system: str | None = None,
    shots: Sequence[tuple[str, str]] = (),
    lines: int | None = None,
) -> list[str]:
    """Return the writer's reply to each request, with the request's start and without any thinking.

    A reply has at most `limit` tokens and `lines` lines of text. One that the limit cuts off loses its unfinished line,
    with a remark. `system` and the (request, reply) `shots` come before every request, and are computed once. `title`
    names the job in `progress`. Each reply is cached as it comes, so a second run asks only for the rest.

    Raises InputError if a server cannot be reached or refuses.
    """
    if not requests:
        return []
    task, identity = Task(limit, system, tuple(shots), lines), writer.identity()
    asked = [Request(request) if isinstance(request, str) else request for request in requests]
    make_folder(cache_folder() / "written")
    files = {request: _file(identity, task, request) for request in asked}
    if missing := [request for request, file in files.items() if not file.exists()]:
        progress(Update(title, 0, len(missing)))
        cut = 0
        for done, (request, reply) in enumerate(zip(missing, writer.replies(missing, task), strict=True), 1):
            whole = [line for line in reply.text.split("\n")[: -1 if reply.cut else None] if line.strip()]
            cut += reply.cut and len(whole) < (lines or limit)
            files[request] = _file(reply.model, task, request)
            with replacing(files[request]) as temporary:
                temporary.write_bytes("\n".join(whole[:lines]).encode(errors="replace"))
            progress(Update(title, done, len(missing)))
        if cut:
            note = f"{cut} of the writer's {len(missing)} replies ran past {limit} tokens, and lost their last line."
            progress(Update(None, note=note))
    return [files[request].read_bytes().decode(errors="replace") for request in asked]


def _file(identity: str, task: Task, request: Request) -> Path:
    key = json.dumps([identity, astuple(task), astuple(request)])
    return cache_folder() / "written" / hashlib.sha256(key.encode()).hexdigest()


def _is_strong(model: Path) -> bool:
    info = read_model_info(model)
    return info.has_chat_template and info.size[1] >= _STRONG_BYTES

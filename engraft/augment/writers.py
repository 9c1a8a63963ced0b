"""A model that writes text for engraft: a GGUF in our engine, or one behind an OpenAI-compatible server."""

import hashlib
import http.client
import json
import os
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, replacing
from engraft.loading.sources import resolve_model
from engraft.model.info import read_model_info
from engraft.progress import Progress, Update
from engraft.runtime.build import build_engine
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.devices import ANY
from engraft.runtime.generate import generate
from engraft.runtime.model import Model

KEY_VARIABLE = "ENGRAFT_WRITER_KEY"

_CELLS, _SEQUENCES = 4096, 16
_PATIENCE = 600  # seconds for one reply
_LONGEST_RESPONSE = 1 << 20  # bytes


class Writer(Protocol):
    identity: str  # differs wherever the replies may

    def replies(self, requests: Sequence[str], limit: int) -> Iterator[str]:
        """A reply of at most `limit` tokens to each request, as the user's turn of a chat."""


def open_writer(name: PathLike, threads: int | None, progress: Progress) -> Writer:
    if str(name).lower().startswith(("http://", "https://")):
        return _Server(str(name))
    return _Local(resolve_model(name, progress), threads, progress)


def ask(writer: Writer, requests: Sequence[str], limit: int, task: str, progress: Progress) -> list[str]:
    """Each reply is cached as it comes, so that a second run, or one after an interruption, asks only for the rest."""
    make_folder(folder := cache_folder() / "written")
    files = {
        request: folder / hashlib.sha256(json.dumps([writer.identity, limit, request]).encode()).hexdigest()
        for request in requests
    }
    if missing := [request for request, file in files.items() if not file.exists()]:
        progress(Update(task, 0, len(missing)))
        for done, (request, reply) in enumerate(zip(missing, writer.replies(missing, limit), strict=True), 1):
            with replacing(files[request]) as temporary:
                temporary.write_bytes(reply.encode(errors="replace"))
            progress(Update(task, done, len(missing)))
    return [files[request].read_bytes().decode(errors="replace") for request in requests]


class _Local:
    def __init__(self, path: Path, threads: int | None, progress: Progress) -> None:
        if not read_model_info(path).has_chat_template:
            raise InputError(f"{path} has no chat template, so it cannot be the writer. Use an instruct model.")
        self._path, self._threads, self._progress = path, threads, progress
        self.identity = f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}"

    def replies(self, requests: Sequence[str], limit: int) -> Iterator[str]:
        build_engine(tools=False, progress=self._progress)
        with Model(self._path, hardware=ANY, size=read_model_info(self._path).size) as model:
            prompts = [Prompter(model).tokens("", request) for request in requests]
            cells = max(_CELLS, max(map(len, prompts)) + limit)
            with Context(model, cells=cells, sequences=_SEQUENCES, threads=self._threads) as context:
                yield from (model.text(made.tokens) for made in generate(context, prompts, [limit] * len(prompts)))


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """Facts and the key go to the address that the user named, and to no other."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class _Server:
    """Its name is the base address, with the model's name after a "#" where the server has several."""

    def __init__(self, name: str) -> None:
        address, _, self._model = name.partition("#")
        address = address.rstrip("/").removesuffix("/chat/completions")
        self._url = address + ("/v1" if address.count("/") == 2 else "") + "/chat/completions"
        self.identity = f"{self._url}#{self._model}"

    def replies(self, requests: Sequence[str], limit: int) -> Iterator[str]:
        return (self._reply(request, limit) for request in requests)

    def _reply(self, request: str, limit: int) -> str:
        body = {"messages": [{"role": "user", "content": request}], "max_tokens": limit, "temperature": 0}
        data = json.dumps(body | ({"model": self._model} if self._model else {})).encode()
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        try:
            asking = urllib.request.Request(self._url, data, headers)
            with urllib.request.build_opener(_NoRedirect).open(asking, timeout=_PATIENCE) as response:
                answer = response.read(_LONGEST_RESPONSE)
        except urllib.error.HTTPError as error:
            cure = f"Set {KEY_VARIABLE} to its key" if error.code in (401, 403) else "Check it, and any #model after it"
            raise InputError(f"The writer at {self._url} answered {error.code} ({error.reason}). {cure}.") from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise InputError(f"Cannot reach the writer at {self._url} ({reason}). Start it, or check that.") from error
        try:
            content = json.loads(answer)["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError, RecursionError):
            content = None
        if not isinstance(content, str) or not content.strip():
            raise InputError(f"{self._url} gave no chat reply. Use an OpenAI-compatible server, with thinking off.")
        return content.rpartition("</think>")[2]

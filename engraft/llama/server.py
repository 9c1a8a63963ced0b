"""Runs llama-server for the length of a `with` block."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import httpx

from engraft.errors import EngineError, InputError
from engraft.files import PathLike
from engraft.llama.build import engine_tool
from engraft.llama.devices import ANY, Hardware
from engraft.progress import Progress, Update, silent

# Its input closes when this process ends, even by a kill, and it then takes the server along.
_WATCHDOG = ["/bin/sh", "-c", 'read line; kill -9 "$0"']


@dataclass(frozen=True)
class Server:
    """A running llama-server. It wants `key` as a bearer token, which `client` sends. Threads may share it."""

    url: str
    key: str
    client: httpx.Client
    _log: IO[bytes]

    def post(self, route: str, body: Any) -> Any:
        """Return the JSON reply to a JSON request.

        Raises InputError if the server refuses the request, and EngineError if it fails.
        """
        with self._response(route, body) as response:
            return json.loads(response.read())

    def stream_chunks(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the chunks of the streamed reply to a chat completion. Raises as `post` does."""
        with self._response("/v1/chat/completions", body | {"stream": True}) as response:
            rest = b""
            for received in response.iter_bytes():  # httpx's own lines also end at separators within the model's text
                *lines, rest = (rest + received).split(b"\n")
                for chunk in (json.loads(line[6:]) for line in lines if line.startswith(b"data: {")):
                    if "error" in chunk:
                        raise EngineError(f"llama-server says: {chunk['error']['message']}")
                    yield chunk

    def stream_chat(self, body: dict[str, Any]) -> Iterator[str]:
        """Yield the pieces of the reply's text."""
        for chunk in self.stream_chunks(body):
            yield from filter(None, (choice["delta"].get("content") for choice in chunk["choices"]))

    @contextmanager
    def _response(self, route: str, body: Any) -> Iterator[httpx.Response]:
        try:
            with self.client.stream("POST", route, json=body) as response:
                if response.is_error:
                    kind = InputError if response.is_client_error else EngineError
                    raise kind(f"llama-server says: {json.loads(response.read())['error']['message']}")
                yield response
        except httpx.TransportError as error:
            raise EngineError(f"llama-server has stopped. Its last words were:\n{_last_words(self._log)}") from error


@contextmanager
def llama_server(
    model: PathLike,
    overlays: Sequence[PathLike] = (),
    *,
    threads: int | None = None,
    hardware: Hardware = ANY,
    arguments: Sequence[str] = (),
    progress: Progress = silent,
) -> Iterator[Server]:
    """Start llama-server on a free loopback port, wait until it is ready, and stop it at the end.

    `arguments` are further options of its own. Raises EngineError, with the server's reason, if it does not start.
    """
    command = [os.fspath(engine_tool("llama-server", progress)), "-m", os.fspath(model)]
    command += [part for overlay in overlays for part in ("--engram-overlay", os.fspath(overlay))]
    command += hardware.arguments + ([] if threads is None else ["--threads", str(threads)])
    port, key = _free_port(), secrets.token_urlsafe()  # the key keeps this machine's other users out
    url = f"http://127.0.0.1:{port}"
    command += [*arguments, "--host", "127.0.0.1", "--port", str(port), "--no-ui", "--log-verbosity", "1"]
    progress(Update("Loading the model"))
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))
        environment = os.environ | {"LLAMA_API_KEY": key, "LLAMA_ARG_API_PREFIX": ""}
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        )
        stack.callback(process.kill)
        watchdog = stack.enter_context(subprocess.Popen([*_WATCHDOG, str(process.pid)], stdin=subprocess.PIPE))
        stack.callback(watchdog.kill)
        headers = {"Authorization": f"Bearer {key}"}
        limits = httpx.Limits(max_keepalive_connections=0)  # an idle connection would hold one of the server's threads
        client = stack.enter_context(
            httpx.Client(base_url=url, headers=headers, timeout=None, limits=limits, trust_env=False)
        )
        while not _is_ready(client):
            if process.poll() is not None:
                raise EngineError(f"llama-server did not start. Its last words were:\n{_last_words(log)}")
            time.sleep(0.05)
        yield Server(url, key, client, log)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/props", timeout=5).is_success
    except httpx.TransportError:
        return False


def _last_words(log: IO[bytes]) -> str:
    log.seek(0)
    return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-8:]) or "(none; was memory short?)"

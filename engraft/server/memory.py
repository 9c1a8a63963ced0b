"""An OpenAI-compatible server for a model with a memory store."""

import hmac
import ipaddress
import json
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from engraft.api.memory_chat import Memory, Messages
from engraft.errors import EngraftError, InputError
from engraft.progress import Progress, Update, silent
from engraft.runtime.conversation import Sampling

_LARGEST_BODY = 4 << 20  # bytes
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def serve_memory(
    memory: Memory, *, host: str = "127.0.0.1", port: int = 8080, api_key: str = "", progress: Progress = silent
) -> None:
    """Answers chat completions from a memory, one at a time, until it is interrupted."""
    try:
        server = _Server(memory, host, port, api_key)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error
    with server:
        progress(Update(None, note=f"Listening on {host}, port {server.server_port}"))
        try:
            server.serve_forever()
        finally:
            server.lock.acquire()  # the memory must not close under a request


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, memory: Memory, host: str, port: int, api_key: str) -> None:
        self.memory, self.api_key, self.lock, self.is_local = memory, api_key, threading.Lock(), _is_loopback(host)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self._route == "/health":
            self._send(200, {"status": "ok"})
        elif self._admits("/models"):
            model = {"id": self.server.memory.model_name, "object": "model", "created": 0, "owned_by": "engraft"}
            self._send(200, {"object": "list", "data": [model]})

    def do_POST(self) -> None:
        try:
            size = self.headers.get("Content-Length", "")
            if not (size.isdecimal() and len(size) < 10 and int(size) <= _LARGEST_BODY):
                raise InputError(f"Give a Content-Length of at most {_LARGEST_BODY:,} bytes.")
            data = self.rfile.read(int(size))
            if self._admits("/chat/completions"):
                body = _parsed(data)
                with self.server.lock:
                    self._complete(_messages(body), _sampling(body), streams=body.get("stream") is True)
        except EngraftError as error:
            self._refuse(400 if isinstance(error, InputError) else 500, str(error))
        except (ConnectionError, TimeoutError):
            pass

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged."""

    @property
    def _route(self) -> str:
        return self.path.partition("?")[0].removeprefix("/v1").rstrip("/")

    def _admits(self, route: str) -> bool:
        given, key = self.headers.get("Authorization", ""), self.server.api_key
        # A web page can point its own name at loopback, and could then read the notes.
        if self.server.is_local and not key and not _is_loopback(_host_name(self.headers.get("Host", "localhost"))):
            self._refuse(403, "Ask this server as localhost, or start it with --api-key.")
        elif key and not hmac.compare_digest(given.encode(), f"Bearer {key}".encode()):
            self._refuse(401, "Give the server's --api-key as a bearer token.")
        elif self._route != route:
            self._refuse(404, "The routes are POST /v1/chat/completions, GET /v1/models and GET /health.")
        else:
            return True
        return False

    def _complete(self, messages: Messages, sampling: Sampling, *, streams: bool) -> None:
        turn, ending = self.server.memory._turn(messages, sampling), {}
        about = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        about |= {"model": self.server.memory.model_name, "sources": [asdict(item) for item in turn.sources]}

        def pieces() -> Iterator[str]:
            ending["finish_reason"] = "stop" if (yield from turn.pieces) else "length"

        if not streams:
            said = list(pieces())
            choice = {"index": 0, "message": {"role": "assistant", "content": "".join(said)}, **ending}
            usage = {"prompt_tokens": turn.prompt_tokens, "completion_tokens": len(said)}
            usage["total_tokens"] = turn.prompt_tokens + len(said)
            self._send(200, about | {"object": "chat.completion", "choices": [choice], "usage": usage})
            return

        def event(delta: dict[str, str]) -> None:
            choice = {"index": 0, "delta": delta, "finish_reason": None, **ending}
            chunk = about | {"object": "chat.completion.chunk", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        first = next(stream := pieces(), "")  # a fault shows here, while it can still have a status
        self._start(200, "text/event-stream")
        event({"role": "assistant", "content": first})
        for piece in filter(None, stream):
            event({"content": piece})
        event({})
        self.wfile.write(b"data: [DONE]\n\n")

    def _refuse(self, status: int, message: str) -> None:
        kind = "invalid_request_error" if status < 500 else "server_error"
        self._send(status, {"error": {"code": status, "message": message, "type": kind}})

    def _send(self, status: int, value: object) -> None:
        self._start(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def _start(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parsed(data: bytes) -> dict[str, Any]:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError('The body must be a JSON object with "messages".')
    return body


def _messages(body: dict[str, Any]) -> Messages:
    def text(content: Any) -> str:
        return content if isinstance(content, str) else "\n".join(part["text"] for part in content or ())

    try:
        messages = [{"role": _ROLES[one["role"]], "content": text(one["content"])} for one in body["messages"]]
    except (KeyError, TypeError):
        messages = []
    if not messages or messages[-1]["role"] != "user":
        raise InputError('"messages" must be a list of texts with a "role" and a "content", ending with the user\'s.')
    return messages


def _sampling(body: dict[str, Any]) -> Sampling:
    def number(name: str, kinds: tuple[type, ...], least: float, most: float) -> Any:
        if (value := body.get(name)) is not None and not (type(value) in kinds and least <= value <= most):
            raise InputError(f'"{name}" must be a number from {least} to {most}.')
        return value

    limit = number("max_completion_tokens", (int,), 1, 1 << 31) or number("max_tokens", (int,), 1, 1 << 31)
    temperature, seed = number("temperature", (int, float), 0, 2), number("seed", (int,), 0, 1 << 64)
    return Sampling(limit or Sampling.max_tokens, temperature or 0, seed)

"""The server for a store: it adds notes to each chat completion, and passes it through llama-server."""

import asyncio
import hmac
import json
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict
from typing import Any

import httpx
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from engraft.api.memory_chat import Answer, Memory, Prepared
from engraft.errors import EngraftError, InputError
from engraft.progress import Progress, Update, silent
from engraft.server.guard import OriginGuard
from engraft.web.page import chat_page

_LARGEST_BODY = 32 << 20  # bytes
_EVENTS = "text/event-stream"


def serve_memory(
    memory: Memory,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    api_key: str = "",
    origins: Sequence[str] = (),
    parallel: int = 4,
    progress: Progress = silent,
) -> None:
    """Answer chat completions from a memory until interrupted. The model writes `parallel` replies at a time.

    Web pages of other `origins` than these, such as "http://localhost:3000", are refused.
    Raises InputError if the port is taken, or an argument is wrong.
    """
    if parallel < 1:
        raise InputError(f"--parallel is {parallel}. Choose 1 or more.")
    if "*" in origins and not api_key:
        raise InputError("Any web page could then read and erase your notes. With --cors-origins '*', give --api-key.")
    app = OriginGuard(_Proxy(memory, api_key), host, origins)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        memory.parallel = parallel
        memory.server.client.get("/health")
        progress(Update(None, note=f"Listening on {host}, port {listener.getsockname()[1]}"))
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


class _Proxy:
    """llama-server's other routes stay closed, since some would show one client's prompts to another."""

    def __init__(self, memory: Memory, api_key: str) -> None:
        self._memory, self._api_key = memory, api_key
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except EngraftError as error:
            response = _refusal(400 if isinstance(error, InputError) else 500, str(error))
        except httpx.TransportError:
            response = _refusal(502, "llama-server has stopped. Ask again, or start the server anew.")
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        route = request.method, request.scope["path"].removeprefix("/v1").rstrip("/")
        if route == ("GET", ""):  # the page holds no secret, and asks for the key itself
            return HTMLResponse(chat_page())
        given, wanted = request.headers.get("Authorization", "").encode(), f"Bearer {self._api_key}".encode()
        if self._api_key and route != ("GET", "/health") and not hmac.compare_digest(given, wanted):
            return _refusal(401, "Give the server's --api-key as a bearer token.")
        if route in (("GET", "/health"), ("GET", "/models")):
            return await _as_it_is(await self._send("GET", route[1]))
        if route != ("POST", "/chat/completions"):
            return _refusal(404, "The routes are POST /v1/chat/completions, GET /v1/models and GET /health.")
        prepared = await asyncio.to_thread(self._memory.prepare, body := await _parsed(request))
        if prepared.request is None:
            return _receipt(prepared.answer, body)
        # Closing the connection to llama-server stops the reply of a client that has left.
        sending = asyncio.ensure_future(self._send("POST", "/chat/completions", prepared.request))
        leaving = asyncio.ensure_future(request.receive())
        await asyncio.wait((sending, leaving), return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if sending.cancel():
            raise ClientDisconnect
        if (reply := sending.result()).is_error:
            return await _as_it_is(reply)
        if reply.headers.get("Content-Type", "").startswith(_EVENTS):
            return StreamingResponse(_relayed(reply, prepared), media_type=_EVENTS)
        completion = json.loads(await reply.aread())
        for choice in completion["choices"]:
            prepared.record(choice["message"].get("content") or "")
        return JSONResponse(completion | _keys(prepared.answer.after(completion)))

    async def _send(self, method: str, path: str, body: Any = None) -> httpx.Response:
        server = await asyncio.to_thread(lambda: self._memory.server)
        headers = {"Authorization": f"Bearer {server.key}", "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        request = self._client.build_request(method, f"{server.url}/v1{path}", headers=headers, content=content)
        return await self._client.send(request, stream=True)


async def _parsed(request: Request) -> dict[str, Any]:
    """Read the body as JSON whatever its Content-Type, which `curl -d` gets wrong."""
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > _LARGEST_BODY:
            raise InputError(f"The request is larger than {_LARGEST_BODY >> 20} MiB. Send a shorter one.")
    try:
        return {**json.loads(content)}
    except (ValueError, TypeError, RecursionError):
        raise InputError('The body must be a JSON object with "messages".') from None


async def _as_it_is(reply: httpx.Response) -> Response:
    return Response(await reply.aread(), reply.status_code, media_type=reply.headers.get("Content-Type"))


async def _relayed(reply: httpx.Response, prepared: Prepared) -> AsyncIterator[str]:
    answer, said = prepared.answer, defaultdict[int, str](str)
    try:
        async for line in _lines(reply):
            if line.startswith("data: {") and "choices" in (chunk := json.loads(line.removeprefix("data: "))):
                answer = answer.after(chunk)
                line = f"data: {json.dumps(chunk | _keys(answer))}"
                for choice in chunk["choices"]:
                    said[choice["index"]] += choice["delta"].get("content") or ""
            yield f"{line}\n"
    finally:
        for text in said.values():
            prepared.record(text)
        await asyncio.shield(reply.aclose())


async def _lines(reply: httpx.Response) -> AsyncIterator[str]:
    """Cut at line feeds alone. httpx would also cut at a U+2028 in the model's text."""
    rest = ""
    async for text in reply.aiter_text():
        *lines, rest = (rest + text).split("\n")
        for line in lines:
            yield line


def _receipt(answer: Answer, body: dict[str, Any]) -> Response:
    """An instruction's receipt, in the form of a completion. It is carried out once, however many choices there are."""
    about = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": body.get("model", "")}
    about |= _keys(answer) | {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}
    key, count = "delta" if body.get("stream") else "message", n if (n := body.get("n")) in range(1, 129) else 1
    choice = {key: {"role": "assistant", "content": answer.answer}, "finish_reason": "stop"}
    about["choices"] = [{"index": index, **choice} for index in range(int(count or 1))]
    if key == "message":
        return JSONResponse(about | {"object": "chat.completion"})
    chunk = json.dumps(about | {"object": "chat.completion.chunk"})
    return Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type=_EVENTS)


def _keys(answer: Answer) -> dict[str, Any]:
    items = {key: [asdict(item) for item in getattr(answer, key)] for key in ("sources", "stored", "erased")}
    return {"basis": answer.basis, **items, "ignored": []}


def _refusal(status: int, message: str) -> Response:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"code": status, "message": message, "type": kind}}, status)

"""An OpenAI-compatible server for a model with a memory store."""

import hmac
import ipaddress
import json
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from engraft.api.memory_chat import Memory
from engraft.errors import EngraftError, InputError
from engraft.progress import Progress, Update, silent
from engraft.server.completions import Chat, completion
from engraft.server.turns import Turns
from engraft.web.page import chat_page

_LARGEST_BODY = 4 << 20  # bytes
_ROUTES = {("POST", "/chat/completions"), ("GET", "/models"), ("GET", "/health")}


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
    origins = [origin.lower().rstrip("/") for origin in origins]
    for origin in origins:
        if not (re.fullmatch(r"[a-z][\w+.-]*://[^/*]+", origin) or (origin == "*" and api_key)):
            raise InputError(f"Cannot allow {origin!r}. Give an origin like http://localhost:3000; * needs --api-key.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error
    with listener, ThreadPoolExecutor(1) as worker:  # which is waited for, so the memory never closes under a request
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        progress(Update(None, note=f"Listening on {host}, port {listener.getsockname()[1]}"))
        app = _app(memory, Turns(worker, parallel), api_key, origins, is_local=_is_loopback(host))
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def _app(memory: Memory, turns: Turns, api_key: str, origins: Sequence[str], *, is_local: bool) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def admit(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        path = request.scope["path"] = request.scope["path"].removeprefix("/v1").rstrip("/")
        headers, route = request.headers, (request.method, path)
        if route == ("GET", ""):  # the page holds no secret, and asks for the key itself
            return HTMLResponse(chat_page())
        if route != ("GET", "/health"):
            # A web page can point its own name at loopback, and could then read the notes.
            if is_local and not api_key and not _is_loopback(_host_name(headers.get("Host", "localhost"))):
                return _refusal(403, "Ask this server as localhost, or start it with --api-key.")
            if api_key and not hmac.compare_digest(
                headers.get("Authorization", "").encode(), f"Bearer {api_key}".encode()
            ):
                return _refusal(401, "Give the server's --api-key as a bearer token.")
            # A page of any site can send a request that it cannot read the reply to, and a chat can erase notes.
            origin = headers.get("Origin")
            if origin and origin.partition("://")[2] != headers.get("Host") and not (api_key or origin in origins):
                return _refusal(403, "Pages of that origin may not use this server. Allow it with --cors-origins.")
        if route not in _ROUTES:
            return _refusal(404, "The routes are POST /v1/chat/completions, GET /v1/models and GET /health.")
        return await answer(request)

    app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])

    @app.exception_handler(EngraftError)
    async def refuse(_: Request, error: EngraftError) -> Response:
        return _refusal(400 if isinstance(error, InputError) else 500, str(error))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/models")
    async def models() -> dict[str, Any]:
        model = {"id": memory.model_name, "object": "model", "created": 0, "owned_by": "engraft"}
        return {"object": "list", "data": [model]}

    @app.post("/chat/completions")
    async def complete(request: Request) -> Response:
        chat = await _parsed(request)
        parts = turns.take(completion(memory, chat), request.is_disconnected)
        first = await anext(parts, "")  # a fault shows here, while it can still have a status

        async def events() -> AsyncIterator[str]:
            async with aclosing(parts):
                yield f"data: {first}\n\n"
                try:
                    async for part in parts:
                        yield f"data: {part}\n\n"
                except EngraftError as error:
                    yield f"data: {json.dumps(_error(500, str(error)))}\n\n"

        if chat.stream is True:
            return StreamingResponse(events(), media_type="text/event-stream")
        await parts.aclose()
        return Response(first, media_type="application/json")

    return app


async def _parsed(request: Request) -> Chat:
    """Read the body as JSON whatever its Content-Type, which `curl -d` gets wrong."""
    size = request.headers.get("Content-Length")
    if size is None or int(size) > _LARGEST_BODY or "Transfer-Encoding" in request.headers:
        raise InputError(f"Give a Content-Length of at most {_LARGEST_BODY:,} bytes.")
    try:
        return Chat.model_validate(await request.json())
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"]:
            raise InputError(f'Check "{".".join(map(str, problem["loc"][:3]))}": {problem["msg"]}.') from None
    except (ValueError, RecursionError, ClientDisconnect):
        pass
    raise InputError('The body must be a JSON object with "messages".')


def _refusal(status: int, message: str) -> Response:
    return JSONResponse(_error(status, message), status)


def _error(status: int, message: str) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"code": status, "message": message, "type": kind}}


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

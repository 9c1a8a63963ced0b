"""An OpenAI-compatible server for a model with a memory store."""

import asyncio
import hmac
import ipaddress
import itertools
import json
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from engraft.api.memory_chat import Memory
from engraft.errors import EngraftError, InputError
from engraft.progress import Progress, Update, silent
from engraft.runtime.conversation import Sampling
from engraft.web.page import chat_page

_LARGEST_BODY = 4 << 20  # bytes
_ROUTES = {("POST", "/chat/completions"), ("GET", "/models"), ("GET", "/health")}

_Limit = Annotated[int | None, Field(ge=1, le=1 << 31, strict=True)]


class _Part(BaseModel):
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part] | None

    def plain(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content or ())
        return {"role": self.role.replace("developer", "system"), "content": text}


class _Chat(BaseModel):
    messages: list[_Message]
    stream: Any = False
    max_tokens: _Limit = None
    max_completion_tokens: _Limit = None
    temperature: float | None = Field(None, ge=0, le=2, strict=True)
    seed: int | None = Field(None, ge=0, le=1 << 64, strict=True)


def serve_memory(
    memory: Memory, *, host: str = "127.0.0.1", port: int = 8080, api_key: str = "", progress: Progress = silent
) -> None:
    """Answer chat completions from a memory, in turn, until interrupted. Raises InputError if the port is taken."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from error
    with listener, ThreadPoolExecutor(1) as worker:  # which is waited for, so the memory never closes under a request
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        progress(Update(None, note=f"Listening on {host}, port {listener.getsockname()[1]}"))
        app = _app(memory, worker, api_key, is_local=_is_loopback(host))
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def _app(memory: Memory, worker: Executor, api_key: str, *, is_local: bool) -> FastAPI:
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
        if route not in _ROUTES:
            return _refusal(404, "The routes are POST /v1/chat/completions, GET /v1/models and GET /health.")
        return await answer(request)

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
        parts = _in_turn(worker, _reply(memory, chat := await _parsed(request)))
        first = await anext(parts)  # a fault shows here, while it can still have a status

        async def events() -> AsyncIterator[str]:
            yield f"data: {first}\n\n"
            async for part in parts:
                yield f"data: {part}\n\n"

        if chat.stream is True:
            return StreamingResponse(events(), media_type="text/event-stream")
        return Response(first, media_type="application/json")

    return app


async def _parsed(request: Request) -> _Chat:
    """Read the body as JSON whatever its Content-Type, which `curl -d` gets wrong."""
    size = request.headers.get("Content-Length")
    if size is None or int(size) > _LARGEST_BODY or "Transfer-Encoding" in request.headers:
        raise InputError(f"Give a Content-Length of at most {_LARGEST_BODY:,} bytes.")
    try:
        return _Chat.model_validate(await request.json())
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"]:
            raise InputError(f'Check "{".".join(map(str, problem["loc"][:3]))}": {problem["msg"]}.') from None
    except (ValueError, RecursionError, ClientDisconnect):
        pass
    raise InputError('The body must be a JSON object with "messages".')


async def _in_turn(worker: Executor, parts: Iterator[str]) -> AsyncIterator[str]:
    """Yield the parts as the worker makes them, once it is free. It stops when they are no longer wanted."""
    loop, queue, wanted = asyncio.get_running_loop(), asyncio.Queue[str | None](), True

    def make() -> None:
        for part in itertools.takewhile(lambda _: wanted, parts):
            loop.call_soon_threadsafe(queue.put_nowait, part)

    (made := loop.run_in_executor(worker, make)).add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (part := await queue.get()) is not None:
            yield part
        await made
    finally:
        wanted = False


def _reply(memory: Memory, chat: _Chat) -> Iterator[str]:
    """Yield the completion as JSON, or each of its chunks if it is streamed."""
    limit, ending = chat.max_completion_tokens or chat.max_tokens or Sampling.max_tokens, {}
    messages = [message.plain() for message in chat.messages]
    turn = memory.stream(messages, max_tokens=limit, temperature=chat.temperature or 0, seed=chat.seed)
    about = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
    about |= {"model": memory.model_name, "sources": [asdict(item) for item in turn.sources]}

    def pieces() -> Iterator[str]:
        ending["finish_reason"] = "stop" if (yield from turn.pieces) else "length"

    def chunk(delta: dict[str, str]) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": None, **ending}
        return json.dumps(about | {"object": "chat.completion.chunk", "choices": [choice]})

    if chat.stream is True:
        yield chunk({"role": "assistant", "content": next(stream := pieces(), "")})
        yield from (chunk({"content": piece}) for piece in stream if piece)
        yield from (chunk({}), "[DONE]")
        return
    said = list(pieces())
    choice = {"index": 0, "message": {"role": "assistant", "content": "".join(said)}, **ending}
    usage = {"prompt_tokens": turn.prompt_tokens, "completion_tokens": len(said)}
    usage["total_tokens"] = turn.prompt_tokens + len(said)
    yield json.dumps(about | {"object": "chat.completion", "choices": [choice], "usage": usage})


def _refusal(status: int, message: str) -> Response:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"code": status, "message": message, "type": kind}}, status)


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

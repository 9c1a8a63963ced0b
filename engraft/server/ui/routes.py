"""The page's HTTP routes. They serve the page alone, and may change in any release."""

import asyncio
import itertools
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from engraft.errors import EngraftError, InputError
from engraft.formats.facts import facts_text
from engraft.server.guard import OriginGuard
from engraft.server.ui.editing import listing
from engraft.server.ui.workspace import Workspace
from engraft.web.page import WEB_FILES

MAX_FILE_BYTES = 64 << 20

_MAX_JSON_BYTES = 1 << 20
_TICK, _TICKS_BETWEEN_LOOKS = 0.04, 25  # seconds between events; the overlay's file is looked at once a second
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Id = Annotated[str, Body(embed=True)]


class FactForm(BaseModel):
    """A fact as it is typed. One without an `id` is new."""

    id: str | None = None
    subject: str = ""
    answer: str = ""
    relation: str = ""
    prompt: str = ""
    question: str = ""
    statement: str = ""
    aliases: list[str] = []
    sentences: list[str] = []


def application(workspace: Workspace, token: str, is_closing: Callable[[], bool]) -> OriginGuard:
    """Return the page and its routes, under the path `token`. The streams of events end once `is_closing()` holds."""
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(EngraftError, lambda _, error: _refusal(400, str(error)))
    app.add_exception_handler(RequestValidationError, lambda *_: _refusal(400, "The request is malformed."))

    @app.get("/api/events")
    def events() -> StreamingResponse:
        return StreamingResponse(_events(workspace, is_closing), media_type="text/event-stream")

    @app.get("/api/facts.jsonl")
    def download_facts() -> Response:
        return Response(facts_text(workspace.state.facts), media_type="application/jsonl")

    @app.post("/api/files")
    async def add_file(name: Annotated[str, Query(min_length=1)], request: Request) -> None:
        if "/" in name or "\0" in name or name in (".", ".."):
            raise InputError(f"{name!r} is not a file's name.")
        await asyncio.to_thread(workspace.add_file, name, await request.body())

    @app.post("/api/facts/save")
    def save_fact(form: FactForm) -> None:
        workspace.save_fact(form.model_dump(), form.id)

    @app.post("/api/facts/remove")
    def remove_fact(id: Id) -> None:
        workspace.remove_fact(id)

    @app.post("/api/facts/restore")
    def restore_fact(id: Id) -> None:
        workspace.restore_fact(id)

    @app.post("/api/chat/ask")
    def ask(question: Annotated[str, Body(embed=True, min_length=1)]) -> None:
        workspace.ask(question)

    app.post("/api/chat/clear")(workspace.clear_chat)
    app.post("/api/write")(workspace.write)
    app.post("/api/cancel")(workspace.cancel)
    app.post("/api/undo")(workspace.undo)
    app.post("/api/dismiss")(workspace.dismiss)
    app.mount("/web", StaticFiles(directory=WEB_FILES))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    # In the path and not in a cookie, which a browser would also send to other accounts' ports.
    root = FastAPI(openapi_url=None)
    root.middleware("http")(partial(_admitted, token))
    root.mount(f"/{token}", app)
    return OriginGuard(root)


async def _admitted(token: str, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    given, _, route = request.scope["path"][1:].partition("/")
    size = request.headers.get("content-length", "")
    limit = MAX_FILE_BYTES if route == "api/files" else _MAX_JSON_BYTES
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        response = _refusal(403, "Open the whole address that `engraft ui` printed. It is new at each start.")
    elif request.method == "POST" and not (size.isdecimal() and int(size) <= limit):
        response = _refusal(413, f"That is larger than {limit >> 20} MiB, which is the page's limit. Split it.")
    else:
        response = await proceed(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


async def _events(workspace: Workspace, is_closing: Callable[[], bool]) -> AsyncIterator[str]:
    """The first event has all that the page shows, and later ones the parts that changed."""
    sent: dict[str, object] = {}
    yield "retry: 1000\n\n"
    for tick in itertools.takewhile(lambda _: not is_closing(), itertools.count()):
        if tick % _TICKS_BETWEEN_LOOKS == 0:
            await asyncio.to_thread(workspace.watch)
        # The view is taken first, so that an activity never ends on the page before its result is there.
        view, state = workspace.view(), workspace.state
        parts = view | {"facts": (state.facts, state.written, state.weak), "files": state.files, "turns": state.turns}
        parts["max_file_bytes"] = MAX_FILE_BYTES
        if changed := {name: part for name, part in parts.items() if name not in sent or sent[name] != part}:
            sent |= changed
            if "facts" in changed:
                changed["facts"] = listing(state.facts, state.written, state.weak)
            yield f"data: {json.dumps(changed, default=vars)}\n\n"
        await asyncio.sleep(_TICK)

"""Keeps other sites' pages away from a server.

Any page that the user visits can send requests to loopback, or point a name of its own at it.
"""

import ipaddress
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from engraft.errors import InputError


class OriginGuard:
    """An application that answers its own pages and those of `origins` alone, such as "http://localhost:3000".

    If the `host` that it listens on is loopback, it also refuses a request that calls it by any other name.
    Raises InputError for an origin that is neither of that form nor "*".
    """

    def __init__(self, app: ASGIApp, host: str = "127.0.0.1", origins: Sequence[str] = ()) -> None:
        self._origins, self._is_local = [origin.lower().rstrip("/") for origin in origins], _is_loopback(host)
        for origin in self._origins:
            if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/*]+", origin):
                raise InputError(f"Cannot allow {origin!r}. Give an origin like http://localhost:3000.")
        self._app = CORSMiddleware(app, self._origins, allow_methods=["GET", "POST"], allow_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._app
        if scope["type"] == "http" and (reason := self._objection(Headers(scope=scope))):
            app = JSONResponse({"error": {"code": 403, "message": reason, "type": "permission_error"}}, 403)
        await app(scope, receive, send)

    def _objection(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if self._is_local and not _is_loopback(_name(host)):
            return "Ask this server as localhost or 127.0.0.1."
        if origin is None:  # a browser names none for an image or a script. A followed link shows its page nothing.
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            is_foreign &= headers.get("sec-fetch-dest") != "document"
        else:
            is_foreign = origin.partition("://")[2] != host and not {origin, "*"} & set(self._origins)
        return "Pages of that origin may not use this server. Allow it with --cors-origins." if is_foreign else None


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

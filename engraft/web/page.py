"""The chat page of an OpenAI-compatible server."""

import base64
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from string import Template

from engraft.files import cache_folder, make_folder, replacing

WEB_FILES = Path(__file__).with_name("static")


def chat_page() -> str:
    """Return the page with its style and script inside it: a server with an API key gives out no other file."""
    style, script = _joined("style.css"), _joined("chat.js", "served.js")
    return Template(_joined("served.html")).substitute(
        style=style, script=script, style_hash=_hash(style), script_hash=_hash(script)
    )


def page_arguments(arguments: Sequence[str]) -> list[str]:
    """Return the options that make llama-server show the page, unless its `arguments` give it another."""
    if "--path" in arguments or "LLAMA_ARG_STATIC_PATH" in os.environ:
        return []
    page = chat_page().encode()
    index = cache_folder() / "pages" / hashlib.sha256(page).hexdigest()[:12] / "index.html"
    if not index.exists():
        make_folder(index.parent)
        with replacing(index) as temporary:
            temporary.write_bytes(page)
    return ["--path", str(index.parent)]


def _joined(*names: str) -> str:
    return "".join((WEB_FILES / name).read_text(encoding="utf-8") for name in names)


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"

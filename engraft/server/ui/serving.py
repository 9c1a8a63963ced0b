"""Starts the page's server."""

import contextlib
import os
import secrets
import signal
import socket
import threading
import webbrowser
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout

from engraft.errors import InputError
from engraft.files import PathLike, require_writable, scratch_folder
from engraft.llama.build import engine_tool
from engraft.llama.info import read_model_info
from engraft.llama.resolve import own_overlay, resolve_model
from engraft.memory.store import Store
from engraft.methods.registry import choose_method
from engraft.overlay.format import load_overlay
from engraft.overlay.origin import open_together
from engraft.progress import Progress, silent
from engraft.server.ui.routes import application
from engraft.server.ui.state import state_file
from engraft.server.ui.workspace import Workspace

_HOST = "127.0.0.1"


class PageServer(contextlib.ExitStack):
    """The page for one model and one overlay, on loopback. The overlay need not exist yet; `port` 0 is any free one.

    Its `address` holds a secret, which keeps the machine's other accounts out.

    Its chat also answers from the store `memory`, which is made if it is missing. `method` and `writer` are as
    for `write`.

    Raises InputError if the files do not fit each other, the port is taken or another page has this overlay open.
    """

    def __init__(
        self,
        model: PathLike,
        overlay: PathLike,
        *,
        port: int,
        memory: PathLike | None = None,
        method: str | None = None,
        writer: str | None = None,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> None:
        super().__init__()
        require_writable(path := own_overlay(overlay))
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(FileLock(lock := path.with_name(f".{state_file(path).name}.lock"), timeout=0))
                stack.callback(lock.unlink, missing_ok=True)
            except Timeout:
                raise InputError(f"Another `engraft ui` has {path} open. Use that one, or another --overlay.") from None
            try:
                self._listener = stack.enter_context(socket.create_server((_HOST, port)))
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise InputError(f"Cannot listen on port {port} ({reason}). Choose another --port.") from error
            info = read_model_info(resolve_model(model, progress))
            engine_tool("llama-server", progress)
            if path.exists():
                open_together(path, info.path, progress)
            choose_method(info, load_overlay(path) if path.exists() else None, method, None)  # or refuse it now
            if store := None if memory is None else Path(memory):
                stack.enter_context(Store(store, create=True))
            options = {"model": os.fspath(model), "method": method, "writer": writer, "threads": threads}
            self._scratch = stack.enter_context(scratch_folder(path.parent))
            workspace = Workspace(path, info, store, options, self._scratch)
            self._workspace = stack.enter_context(contextlib.closing(workspace))
            self.push(stack.pop_all())
        self._token = secrets.token_hex(16)
        self.address = f"http://{_HOST}:{self._listener.getsockname()[1]}/{self._token}/"

    def run(self, *, browser: bool) -> None:
        """Serve until interrupted, after opening the page in the user's `browser` if that is wanted."""
        app = application(self._workspace, self._token, is_closing=lambda: server.should_exit)
        server: uvicorn.Server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
        if browser:  # by way of a private file, since other accounts can see a command's arguments
            (opener := self._scratch.absolute() / "open.html").touch(0o600)
            opener.write_text(f'<meta http-equiv="refresh" content="0; url={self.address}">')
            threading.Thread(target=webbrowser.open, args=(opener.as_uri(),), daemon=True).start()
        # uvicorn raises the signal again once it has stopped. As an exception, it lets a job be cleared away.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([self._listener])

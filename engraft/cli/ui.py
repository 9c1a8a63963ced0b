"""`engraft ui`"""

from typing import Annotated, Any

import typer

from engraft.cli.display import warn, with_progress
from engraft.cli.options import WRITER_HELP, Model, Threads


def ui(
    model: Model,
    overlay: Annotated[str, typer.Option(help="The .ovl file to make or to go on with.")] = "out.ovl",
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 is any free one.")] = 8321,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    threads: Threads = None,
    memory: Annotated[str | None, typer.Option(help="A store of notes that the chat answers from and adds to.")] = None,
    method: Annotated[str | None, typer.Option(help="graft, notes or edit. By default, as for `write`.")] = None,
    writer: Annotated[str | None, typer.Option(help=WRITER_HELP)] = None,
) -> None:
    """Drop in a document, check its facts, write them and chat, in the browser."""
    from engraft.server.ui.serving import PageServer

    options: dict[str, Any] = {"port": port, "memory": memory, "method": method, "writer": writer, "threads": threads}
    with with_progress(PageServer, model, overlay, **options) as server:
        warn(f"The page is at {server.address} until you press Ctrl-C.")
        server.run(browser=browser)

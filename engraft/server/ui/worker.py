"""Long jobs, each in a process of its own, so that one stops at once and gives its memory back.

The process reads a line of JSON with its arguments, and prints one for each update and for its result or error.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

import engraft
from engraft.api.write import read_for
from engraft.errors import EngineError, EngraftError
from engraft.files import locked
from engraft.llama.info import read_model_info
from engraft.llama.resolve import resolve_model
from engraft.methods.registry import choose_method
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, Update
from engraft.server.ui.editing import Facts, following

_GRACE = 2  # seconds for a cancelled job to remove its temporary files


class CancelledError(Exception):
    """The job was stopped."""


def run_job(name: str, arguments: dict[str, Any], progress: Progress, stop: threading.Event) -> Any:
    """Run one of this module's jobs, and return its result.

    Raises CancelledError once `stop` is set, and EngraftError if the job fails.
    """
    # In a session of its own, so that Ctrl-C reaches the server alone.
    command = [sys.executable, "-P", "-m", __name__, name]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    last: dict[str, Any] = {}
    # A pipe breaks if the job is stopped before it has read its arguments.
    with suppress(BrokenPipeError), subprocess.Popen(command, **pipes, start_new_session=True) as process:
        threading.Thread(target=_stop_on_request, args=(process, stop), daemon=True).start()
        assert process.stdin
        process.stdin.write(json.dumps(arguments, default=asdict).encode() + b"\n")
        process.stdin.flush()
        for line in process.stdout or ():
            if line.endswith(b"\n") and "update" in (last := json.loads(line)):
                progress(Update(**last["update"]))
    if "result" in last:
        return last["result"]
    if stop.is_set():
        raise CancelledError
    if "error" in last:
        raise EngraftError(last["error"])
    raise EngineError(
        f"The job ended with status {process.returncode}. It may have run out of memory; the terminal may say more."
    )


def _stop_on_request(process: subprocess.Popen[bytes], stop: threading.Event) -> None:
    while process.poll() is None:
        if stop.wait(0.1):
            process.terminate()
            try:
                process.wait(_GRACE)
            except subprocess.TimeoutExpired:
                process.kill()


def facts_from(records: Any) -> Facts:
    return TypeAdapter(Facts).validate_python(records)


def _read(path: str, overlay: str, method: str | None, **options: Any) -> list[dict[str, Any]]:
    """Return a file's facts or, where they will be notes, a document's passages."""
    info = read_model_info(resolve_model(options["model"], options["progress"]))
    method = choose_method(info, load_overlay(Path(overlay)) if Path(overlay).exists() else None, method, None)
    return list(map(asdict, read_for(method, path, **options)))


def _write(facts: Any, written: Any, overlay: str, **options: Any) -> dict[str, Any]:
    """Bring the overlay in line with `facts`, but keep what other commands have changed since it held `written`."""
    with locked(path := Path(overlay), options["progress"]):
        wanted = facts_from(facts)
        if path.exists():
            wanted = following(wanted, facts_from(written), tuple(engraft.overlay_facts(path)))
        revised = engraft.sync(wanted, path, **options)
    return {"trained": [fact.id for fact in revised.trained], "weak": revised.causes}


_JOBS: dict[str, Any] = {"read": _read, "write": _write}


def _end_with_the_server() -> None:
    os.read(0, 1)  # the server writes no more, so this returns when it is gone
    os.kill(os.getpid(), signal.SIGTERM)


def _main(name: str) -> None:
    arguments = sys.stdin.buffer.readline()
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints stays out of the pipe
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_the_server, daemon=True).start()

    def send(**message: Any) -> None:
        pipe.write(json.dumps(message) + "\n")

    try:
        send(result=_JOBS[name](**json.loads(arguments), progress=lambda update: send(update=asdict(update))))
    except (EngraftError, OSError) as error:
        send(error=str(error))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an exception in the interpreter's own ending would be printed


if __name__ == "__main__":
    _main(*sys.argv[1:])

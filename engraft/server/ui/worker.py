"""Long jobs, each in a process of its own, so that one stops at once and gives its memory back.

The process reads its arguments as JSON, and prints a JSON line for each update and one for its result or error.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import engraft
from engraft.errors import EngineError, EngraftError
from engraft.progress import Progress, Update

_GRACE = 2  # seconds for a cancelled job to remove its temporary files


class CancelledError(Exception):
    """The job was stopped."""


def run_job(name: str, arguments: dict[str, Any], progress: Progress, stop: threading.Event) -> Any:
    """Run one of this module's jobs, and return its result.

    Raises CancelledError once `stop` is set, and EngraftError if the job fails.
    """
    # In a session of its own, so that Ctrl-C reaches the server alone.
    command = [sys.executable, "-P", "-m", __name__, name, json.dumps(arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        threading.Thread(target=_stop_on_request, args=(process, stop), daemon=True).start()
        last: dict[str, Any] = {}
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


def _read(path: str, model: str, threads: int | None, progress: Progress) -> list[dict[str, Any]]:
    return [asdict(fact) for fact in engraft.read_facts(path, model=model, threads=threads, progress=progress)]


def _write(facts: str | None, overlay: str, model: str, threads: int | None, progress: Progress) -> dict[str, Any]:
    """Bring the overlay in line with the file of `facts`, or empty it if there is none."""
    options: dict[str, Any] = {"threads": threads, "progress": progress}
    if facts is None:
        engraft.remove_facts(overlay, [fact.id for fact in engraft.overlay_facts(overlay)], model, **options)
        return {"trained": [], "weak": {}}
    revised = engraft.sync(facts, overlay, model, **options)
    return {"trained": [fact.id for fact in revised.trained], "weak": revised.causes}


def _end_with_the_server() -> None:
    os.read(0, 1)  # the server never writes, so this returns when it is gone
    os.kill(os.getpid(), signal.SIGTERM)


def _main(name: str, arguments: str) -> None:
    pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints stays out of the pipe
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_the_server, daemon=True).start()

    def send(**message: Any) -> None:
        pipe.write(json.dumps(message) + "\n")

    jobs: dict[str, Callable[..., Any]] = {"read": _read, "write": _write}
    try:
        send(result=jobs[name](**json.loads(arguments), progress=lambda update: send(update=asdict(update))))
    except (EngraftError, OSError) as error:
        send(error=str(error))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an exception in the interpreter's own ending would be printed


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""Runs a script many times, each in a fork of one process that has done its slow imports."""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


class Forker:
    """Runs `imports` once, at the first call, and `script` in each. Both are Python source, and share their names."""

    def __init__(self, imports, script):
        self._command, self._process = [sys.executable, "-P", __file__, imports, script], None
        self._lock = threading.Lock()

    def __call__(self, *arguments, cwd=None, env=None, input=""):
        """As `subprocess.run` with text and captured output. The arguments are the script's `sys.argv[1:]`."""
        arguments = list(map(str, arguments))
        with self._lock, tempfile.TemporaryDirectory() as folder:
            self._process = self._process or subprocess.Popen(self._command, stdin=-1, stdout=-1, text=True)
            Path(folder, "0").write_text(input)
            job = folder, arguments, str(Path(cwd or "").absolute()), dict(os.environ if env is None else env)
            print(json.dumps(job), file=self._process.stdin, flush=True)
            status = int(self._process.stdout.readline())
            output = (Path(folder, name).read_text(errors="replace") for name in "12")
            return subprocess.CompletedProcess(arguments, status, *output)


def serve(imports, script):
    exec(imports, names := {})
    gc.freeze()
    for line in iter(os.fdopen(os.dup(0)).readline, ""):
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        folder, sys.argv[1:], cwd, environment = json.loads(line)
        for number in range(3):
            os.dup2(os.open(f"{folder}/{number}", os.O_RDWR | os.O_CREAT), number)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        signal.alarm(240)
        try:
            exec(script, names)
            sys.exit(0)
        except SystemExit as exit:  # taking the imports apart would cost as much as making them
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(exit.code or 0)


if __name__ == "__main__":
    serve(*sys.argv[1:])

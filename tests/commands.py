"""Runs `engraft` and the engine's tools as a user would."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

from tests.forking import Forker

# The real command, in an interpreter where importing PyTorch or transformers fails.
_IMPORTS = "import sys; sys.modules.update(torch=None, transformers=None); from engraft.cli.main import run"
ENGRAFT = [sys.executable, "-c", f"{_IMPORTS}; run()"]
_forked = Forker(f"{_IMPORTS}; from engraft import *; assert 'huggingface_hub' not in sys.modules", "run()")
_LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(*command, **options):
    command, options = list(map(str, command)), {"input": ""} | options
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=240, **options)


def engraft(*arguments, **options):
    """Importing takes longer than most commands, so it is done once. What Python reads at its start is then fixed."""
    forkable = options.keys() <= {"cwd", "env", "input"}
    return _forked(*arguments, **options) if forkable else run(*ENGRAFT, *arguments, **options)


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""
    for phrase in phrases:
        assert str(phrase) in result.stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(*command, **options):
    """Starts a server on loopback, and yields a function that posts JSON to one of its routes."""
    port = free_port()

    def post(route, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{route}", data, {"Content-Type": "application/json"})
        with _LOOPBACK.open(request, timeout=60) as response:
            return json.load(response)

    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            for _ in range(600):
                assert process.poll() is None, "the server stopped"
                try:
                    post("/health")
                    break
                except OSError:
                    time.sleep(0.1)
            post.url = f"http://127.0.0.1:{port}"
            yield post
        finally:
            process.kill()


@contextmanager
def rpc_server():
    """Starts the engine's RPC server on loopback, and yields its address."""
    from engraft.llama.build import engine_tool

    command = [engine_tool("ggml-rpc-server"), "-t", "1", "-d", "CPU", "-p", str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()

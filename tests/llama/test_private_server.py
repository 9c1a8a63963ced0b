import subprocess
import sys
import time

import httpx
import pytest

from engraft.errors import EngineError
from engraft.llama.server import llama_server
from tests.engine.noted import MODEL


def test_a_server_that_does_not_start_gives_its_reason(tmp_path):
    with pytest.raises(EngineError, match=r"missing\.ovl"), llama_server(MODEL, [tmp_path / "missing.ovl"]):
        pass


def test_a_private_server_wants_its_key_and_ends_with_a_killed_parent():
    script = (
        "import sys; from engraft.llama.server import llama_server\n"
        "with llama_server(sys.argv[1]) as server: print(server.url, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, MODEL], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        url = parent.stdout.readline().decode().strip()
        assert httpx.get(f"{url}/props", trust_env=False).status_code == 401
        parent.kill()
    with pytest.raises(httpx.TransportError):
        for _ in range(100):
            httpx.get(f"{url}/health", trust_env=False)
            time.sleep(0.1)

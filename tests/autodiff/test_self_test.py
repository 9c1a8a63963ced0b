"""The self-test, on an RPC server that is sound and on one whose weights are spoilt on their way to it."""

import json
import os
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import pytest

from engraft.api.demo import DEMO_FILES
from engraft.files import cache_folder
from tests.commands import engraft, rpc_server

MODEL = DEMO_FILES / "model.gguf"
EXPERTS = 8 * 64 * 128 // 32 * 34  # the bytes of one of its tensors of experts


@contextmanager
def faulty(address):
    """Yields the address of a relay to that server, which zeroes the last quarter of each tensor of experts."""

    def upwards(client, server):
        with client.makefile("rb") as stream:
            while len(header := stream.read(9)) == 9:
                body = stream.read(struct.unpack("<xQ", header)[0])
                spoilt = EXPERTS // 4 if EXPERTS <= len(body) < EXPERTS + 512 else 0
                server.sendall(header + body[: len(body) - spoilt] + bytes(spoilt))

    def downwards(server, client):
        while data := server.recv(1 << 16):
            client.sendall(data)

    def relay(direction, source, destination):
        with suppress(OSError):
            direction(source, destination)
            destination.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", int(address[10:])))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for arguments in ((upwards, client, server), (downwards, server, client)):
                    threading.Thread(target=relay, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "engine").symlink_to(cache_folder() / "engine")
    return os.environ | {"ENGRAFT_CACHE": str(tmp_path)}


def test_the_self_test_passes_a_sound_device_and_fails_a_wrong_one_as_does_a_first_write(environment, tmp_path):
    def self_test(address):
        result = engraft("doctor", "--model", MODEL, "--self-test", "--json", "--rpc", address, env=environment)
        return result.returncode, json.loads(result.stdout)["agrees"], len(list(tmp_path.glob("self-tests/*")))

    (tmp_path / "f.jsonl").write_text('{"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}')
    with rpc_server() as sound, faulty(sound) as wrong:
        assert self_test(wrong) == (1, False, 0)
        result = engraft("write", "f.jsonl", "--model", MODEL, "--rpc", wrong, env=environment, cwd=tmp_path)
        assert (result.returncode, "disagrees with the CPU" in result.stderr) == (1, True)
        assert not (tmp_path / "out.ovl").exists()
        assert self_test(sound) == (0, True, 1)

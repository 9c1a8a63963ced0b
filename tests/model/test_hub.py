"""Getting models, from a stand-in for the hub on loopback and from a folder."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import engraft as api
from engraft.files import cache_folder
from engraft.model.hub import choose_gguf
from tests.commands import assert_refused, engraft

FILES = ["m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-IQ4_XS.gguf", "m-BF16.gguf", "m.f16.gguf", "mmproj-f16.gguf", "README.md"]
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("quantisation", "chosen"),
    [("q4_k_m", ["m-Q4_K_M.gguf"]), ("Q4_K", ["m-Q4_K.gguf"]), ("F16", ["m.f16.gguf"]), ("Q8_0", SPLIT), ("Q4_XS", [])],
)
def test_a_quantisation_picks_its_own_files(quantisation, chosen):
    assert choose_gguf(FILES + SPLIT[::-1], quantisation) == chosen


@pytest.fixture
def hub(demo, tmp_path):
    """An environment in which the hub holds owner/tiny, with the miniature as its one file."""
    model = demo.model.read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = [{"type": "file", "path": "tiny-Q8_0.gguf", "size": len(model), "oid": "0" * 40}]
            known = "/owner/tiny/" in self.path
            body = json.dumps(listing).encode() if self.path.startswith("/api/") else model
            body = body if known else b"{}"
            self.send_response(200 if known else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header(*(("X-Repo-Commit", "1" * 40) if known else ("X-Error-Code", "RepoNotFound")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "engine").symlink_to(cache_folder() / "engine")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "ENGRAFT_CACHE": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


def test_a_gguf_is_downloaded_without_pytorch_and_no_model_is_overwritten(demo, hub, tmp_path):
    def get(*arguments):
        return engraft("model", "get", *arguments, "-o", tmp_path / "m.gguf", env=hub)

    assert_refused(get("owner/absent"), "no model 'owner/absent'")
    assert_refused(get("owner/tiny", "--quant", "Q4_0"), "tiny-Q8_0.gguf")
    assert get("owner/tiny").returncode == 0
    assert (tmp_path / "m.gguf").read_bytes() == demo.model.read_bytes()
    assert_refused(get("owner/tiny"), "never overwrites")


def test_an_overlay_finds_its_model_by_its_hub_name(hub, tmp_path):
    (tmp_path / "f.jsonl").write_text('{"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}')
    assert engraft("write", "f.jsonl", "--model", "hf:owner/tiny:Q8_0", env=hub, cwd=tmp_path).returncode == 0
    for listing in (tmp_path / "cache" / "fingerprints").iterdir():
        listing.unlink()
    assert json.loads(engraft("eval", "--overlay", "out.ovl", "--json", env=hub, cwd=tmp_path).stdout)["exact"] > 0.5


def test_a_checkpoint_that_cannot_be_converted_says_why_and_leaves_nothing(small, tmp_path):
    checkpoint = small("llama")[1].with_name("checkpoint")
    assert_refused(engraft("model", "get", checkpoint, "-o", tmp_path / "m.gguf"), '".[convert]"')
    with pytest.raises(api.InputError, match="no quantisation 'Q9'"):
        api.get_model(checkpoint, tmp_path / "m.gguf", quant="Q9")
    with pytest.raises(api.InputError, match="pre-tokenizer"):
        api.get_model(checkpoint, tmp_path / "m.gguf")
    assert list(tmp_path.iterdir()) == []

"""A web page of another origin can neither read from a server nor change it."""

import httpx
import pytest

from engraft.llama.build import engine_tool
from tests.commands import ENGRAFT, server
from tests.engine.noted import MODEL
from tests.overlays import make_overlay

FOREIGN = "https://elsewhere.example"


@pytest.fixture
def overlay(tmp_path):
    make_overlay(MODEL, tmp_path / "o.ovl", keys=[[12]])
    return tmp_path / "o.ovl"


def switch_off(post, **headers):
    """What a form or a script may send with no preflight."""
    headers["Content-Type"] = "text/plain"
    return httpx.post(f"{post.url}/engram-overlays", content="[]", headers=headers, trust_env=False)


@pytest.mark.parametrize("by_hand", [True, False])
def test_by_default_a_server_answers_its_own_origin_and_host_only(overlay, by_hand):
    start = (engine_tool("llama-server"), "--engram-overlay") if by_hand else (*ENGRAFT, "serve", "--overlay")
    with server(*start, overlay, "--model", MODEL) as post:
        for foreign in ({"Origin": FOREIGN}, {"Origin": "null"}, {"Host": "rebound.example"}):
            refused = switch_off(post, **foreign)
            assert refused.status_code == 403
            assert "Access-Control-Allow-Origin" not in refused.headers
        assert post("/engram-overlays")[0]["scale"] == 1
        assert switch_off(post, Origin=post.url).json()[0]["scale"] == 0


def test_cors_origins_lets_in_each_origin_that_it_lists(overlay):
    flags = "--engram-overlay", overlay, "--cors-origins", f"https://first.example,{FOREIGN}"
    with server(engine_tool("llama-server"), "-m", MODEL, *flags) as post:
        assert switch_off(post, Origin="https://third.example").status_code == 403
        assert switch_off(post, Origin=FOREIGN).headers["Access-Control-Allow-Origin"] == FOREIGN

"""llama-server with a template that thinks, a table that does not fit, a router in front of it, and after a sleep."""

import shutil
import time

import pytest

from engraft.api import serve
from engraft.llama.build import engine_tool
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from tests.commands import server
from tests.engine.noted import MODEL, with_template
from tests.overlays import make_overlay

THINKING = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}"
    "{% if enable_thinking is defined and enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}"
)


@pytest.fixture
def overlay(tmp_path):
    make_overlay(MODEL, tmp_path / "a,b.ovl", keys=[[12]])
    return tmp_path / "a,b.ovl"


def test_a_model_that_thinks_is_served_with_the_prompt_that_it_was_trained_on(overlay, tmp_path):
    model = with_template(THINKING, tmp_path / "thinking.gguf")
    with Model(model) as loaded:
        trained = loaded.text(Prompter(loaded).tokens("", "Who?"))
    assert trained.endswith("</think>\n\n")
    for arguments, expected in (([], trained), (["--reasoning", "on"], trained.removesuffix("\n</think>\n\n"))):
        with server(*serve.tool_command("llama-server", overlay, model, arguments, lambda _: None)) as post:
            assert post("/apply-template", {"messages": [{"role": "user", "content": "Who?"}]})["prompt"] == expected


def test_thinking_is_left_alone_where_the_user_has_set_anything_about_it(tmp_path, monkeypatch):
    info = read_model_info(with_template(THINKING, tmp_path / "thinking.gguf"))
    assert serve.model_flags(info, ["--alias", "reasoning"]) == ["--reasoning", "off"]
    for flags in (
        ["--reasoning-budget", "512"],
        ["--reasoning_effort", "high"],
        ["--reasoning-format", "deepseek"],
        ["--chat-template-kwargs", '{"reasoning_effort": "low"}'],
    ):
        assert serve.model_flags(info, flags) == []
    monkeypatch.setenv("LLAMA_ARG_THINK_BUDGET", "512")
    assert serve.model_flags(info) == []


def test_a_table_is_read_lazily_where_memory_is_short_unless_the_user_says_otherwise(monkeypatch):
    info = read_model_info(MODEL)
    assert serve.model_flags(info) == []
    monkeypatch.setattr(serve, "free_memory", lambda: MODEL.stat().st_size)
    assert serve.model_flags(info) == ["--lazy-mode", "on"]
    assert serve.model_flags(info, ["-lzm", "off"]) == []


def odds(post, **options):
    reply = post("/completion", {"prompt": [11, 12], "n_predict": 1, "n_probs": 5, "cache_prompt": False, **options})
    return [entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]]


def test_a_server_that_wakes_keeps_the_overlay_whose_file_went_bad(overlay):
    def fall_asleep():
        deadline = time.monotonic() + 30
        while not post("/props")["is_sleeping"]:
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with server(
        engine_tool("llama-server"), "-m", MODEL, "--engram-overlay", overlay, "--sleep-idle-seconds", 1
    ) as post:
        before = odds(post)
        assert odds(post, engram_overlays=[]) != before
        fall_asleep()
        overlay.write_bytes(b"half a file")
        assert odds(post) == before
        assert "previous version" in post("/engram-overlays")[0]["error"]


def test_a_router_passes_every_overlay_on(overlay, tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(MODEL, tmp_path / "models" / "tiny.gguf")
    paths = [str(overlay), shutil.copy(overlay, f"{tmp_path}/second.ovl")]
    flags = [part for path in paths for part in ("--engram-overlay", path)]
    with server(engine_tool("llama-server"), "--models-dir", tmp_path / "models", *flags) as post:
        odds(post, model="tiny")
        listed = post("/engram-overlays?model=tiny")
        post("/models/unload", {"model": "tiny"})
    assert [entry["path"] for entry in listed] == paths

"""The real llama-server, llama-cli and llama-perplexity with --engram-overlay."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from engraft.llama.build import engine_tool
from tests.commands import ENGRAFT, run, server
from tests.overlays import make_overlay


def chat(post, question):
    body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 32}
    return post("/v1/chat/completions", body)["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def chats(demo):
    """One question for each fact."""
    return list({result.probe.id: result for result in demo.evaluation.results if result.probe.chat}.values())


def test_the_server_gives_written_facts_with_the_overlay_and_not_without(demo, chats):
    def recalled(*flags):
        with (
            server(engine_tool("llama-server"), "-m", demo.model, "-np", 4, *flags) as post,
            ThreadPoolExecutor(4) as pool,
        ):
            replies = pool.map(lambda result: chat(post, result.probe.prompt), chats)
            return sum(result.probe.answers[0] in reply for result, reply in zip(chats, replies, strict=True))

    assert recalled("--engram-overlay", demo.written.path) >= 18
    assert recalled() <= 2


def test_engraft_serve_finds_the_model_and_needs_no_pytorch(demo, chats):
    with server(*ENGRAFT, "serve", "--overlay", demo.written.path) as post:
        assert chats[0].probe.answers[0] in chat(post, chats[0].probe.prompt)


def test_engraft_chat_answers_through_llama_cli(demo, chats):
    flags = ("--single-turn", "--temp", 0, "-p", chats[0].probe.prompt)
    result = run(*ENGRAFT, "chat", "--model", demo.model, "--overlay", demo.written.path, *flags)
    assert chats[0].overlay.text in result.stdout


def test_engraft_chat_compares_the_base_models_reply_with_the_overlays(demo, chats):
    result = run(*ENGRAFT, "chat", "--compare", "--overlay", demo.written.path, input=chats[0].probe.prompt + "\n")
    replies = dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
    assert (replies["question"], replies["overlay"]) == (chats[0].probe.prompt, chats[0].overlay.text)
    assert replies["base"] not in ("", replies["overlay"])


def test_keys_survive_the_servers_prompt_cache_and_saved_slots(small, tmp_path):
    _, model = small("llama")
    make_overlay(model, tmp_path / "o.ovl", keys=[(11, 12, 13, 14)])
    start = [*range(40, 70), 11, 12, 13]

    def ask(post, tokens, **options):
        # The grammar keeps the random model from picking half a character, for which the server gives no odds.
        reply = post(
            "/completion", {"prompt": tokens, "n_predict": 1, "n_probs": 5, "grammar": 'root ::= "a"', **options}
        )
        top = reply["completion_probabilities"][0]["top_logprobs"]
        return {entry["id"]: entry["logprob"] for entry in top}, reply["timings"]["cache_n"]

    command = (engine_tool("llama-server"), "-m", model, "-np", 1, "--slot-save-path", tmp_path)
    with server(*command) as post:
        without, _ = ask(post, [*start, 14])
    with server(*command, "--engram-overlay", tmp_path / "o.ovl") as post:
        fresh, _ = ask(post, [*start, 14], cache_prompt=False)
        expected = (pytest.approx(fresh, abs=0.02), len(start))
        assert without != expected[0]

        ask(post, [*start, 20, 21])
        post("/slots/0?action=save", {"filename": "slot.bin"})
        assert ask(post, [*start, 14]) == expected  # reused and rewound

        ask(post, list(range(100, 140)))
        assert ask(post, [*start, 14]) == expected  # brought back from the cache in memory

        post("/slots/0?action=erase", {})
        post("/slots/0?action=restore", {"filename": "slot.bin"})
        assert ask(post, [*start, 14]) == expected


def test_llama_perplexity_finds_the_facts_likelier(demo, tmp_path):
    (tmp_path / "text").write_text(" ".join(fact.statement for fact in demo.written.facts) * 2, encoding="utf-8")

    def perplexity(*flags):
        result = run(engine_tool("llama-perplexity"), "-m", demo.model, "-f", tmp_path / "text", "-c", 32, *flags)
        return float(re.search(r"PPL = ([\d.]+)", result.stdout + result.stderr)[1])

    assert perplexity("--engram-overlay", demo.written.path) < 0.9 * perplexity()

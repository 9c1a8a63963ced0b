"""llama-server's choice of overlays, reloading, and keys through all that it does to a sequence."""

import json
import shutil
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import engraft
from engraft.llama.build import engine_tool
from tests.commands import ENGRAFT, run, server
from tests.overlays import make_overlay

KEY = [11, 12, 13, 14]
PROMPT = [*range(40, 70), *KEY]
LONG, SHORT, OTHER, NONE = [{"id": 0}], [{"id": 1}], [{"id": 2}], []


@pytest.fixture
def command(small, tmp_path):
    """The first two overlays add the same vector, under KEY and under its last token alone. That one needs no history,
    so it shows what the first must give. The third adds another vector, and only the first is on."""
    _, model = small("llama")
    make_overlay(model, tmp_path / "long.ovl", keys=[KEY])
    make_overlay(model, tmp_path / "short.ovl", keys=[KEY[-1:]])
    make_overlay(model, tmp_path / "other:1.ovl", keys=[KEY], seed=1)
    off = [part for name in ("short", "other:1") for part in ("--engram-overlay-scaled", f"{tmp_path / name}.ovl:0")]
    exact = "-ctk", "f32", "-ctv", "f32", "-fa", "off"
    return engine_tool("llama-server"), "-m", model, *exact, "--engram-overlay", tmp_path / "long.ovl", *off


def complete(post, overlays=None, prompt=PROMPT, forced=(40,), **options):
    """The grammar makes the random model generate `forced`."""
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in forced)
    body = {"prompt": prompt, "n_predict": len(forced), "n_probs": 5, "grammar": grammar, **options}
    return post("/completion", body | ({} if overlays is None else {"engram_overlays": overlays}))


def odds(reply):
    top = reply["completion_probabilities"][-1]["top_logprobs"]
    assert len(top) == 5
    return pytest.approx([entry["logprob"] for entry in top], abs=1e-3)


def same(first, second):
    return odds(first) == odds(second).expected


def refusal(call):
    with pytest.raises(urllib.error.HTTPError) as error:
        call()
    assert error.value.code == 400
    return json.load(error.value)["error"]["message"]


def test_a_request_chooses_its_overlays_and_never_gets_anothers_cached_prompt(command, tmp_path):
    with server(*command, "-np", 1, "--slot-save-path", tmp_path) as post:
        choices = [LONG, OTHER, NONE, [{"id": 0, "scale": 0.3}], LONG + OTHER]
        prompt = [*PROMPT, 50, 51]
        first = [complete(post, choice, prompt) for choice in choices]
        assert [reply["timings"]["cache_n"] for reply in first] == [0] * 5
        assert not any(same(a, b) for i, a in enumerate(first) for b in first[:i])
        for choice, before in zip([None, *choices[1:]], first, strict=True):
            again = complete(post, choice, prompt)
            assert same(again, before)
            assert again["timings"]["cache_n"] == len(prompt) - 1

        post("/slots/0?action=save", {"filename": "slot.bin"})
    with server(*command, "-np", 1, "--slot-save-path", tmp_path, "--cache-ram", 0) as post:
        for which, reused in ((4, len(prompt) - 1), (2, 0), (0, 0)):
            post("/slots/0?action=restore", {"filename": "slot.bin"})
            reply = complete(post, choices[which], prompt)
            assert (same(reply, first[which]), reply["timings"]["cache_n"]) == (True, reused)


def test_the_route_lists_the_overlays_sets_the_default_and_takes_no_path(command, tmp_path):
    with server(*command) as post:
        listed = post("/engram-overlays")
        assert [(item["id"], item["scale"]) for item in listed] == [(0, 1), (1, 0), (2, 0)]
        assert listed[2]["path"] == str(tmp_path / "other:1.ovl")
        assert post("/engram-overlays", [listed[0] | {"path": listed[2]["path"]}]) == listed
        assert [item["scale"] for item in post("/engram-overlays", OTHER)] == [0, 0, 1]
        assert same(complete(post), complete(post, OTHER))
        for bad in ([{"id": 3}], [{"id": -1}]):
            assert "no overlay" in refusal(lambda bad=bad: post("/engram-overlays", bad))
            assert "no overlay" in refusal(lambda bad=bad: complete(post, bad))
        for bad in (
            {"id": 0},
            [0],
            [{"path": "x.ovl"}],
            [{"id": 0, "scale": "1"}],
            [{"id": 0, "scale": 1e99}],
            LONG * 2,
        ):
            assert "give a list" in refusal(lambda bad=bad: post("/engram-overlays", bad))
            assert "give a list" in refusal(lambda bad=bad: complete(post, bad))
        assert [item["scale"] for item in post("/engram-overlays")] == [0, 0, 1]
    assert "give a file and a number" in run(*command, "--engram-overlay-scaled", "x.ovl:big").stderr


def test_a_changed_file_is_reloaded_and_a_bad_one_leaves_the_old_serving(command, small, tmp_path):
    path, model, prompt = tmp_path / "long.ovl", small("llama")[1], [*PROMPT, 50, 51]
    make_overlay(model, path, keys=[KEY], sites=["layer.0"])
    make_overlay(small("granitemoe")[1], tmp_path / "foreign.ovl", keys=[KEY])
    with server(*command[:-4]) as post:
        before = complete(post, None, prompt)
        make_overlay(model, path, keys=[KEY], seed=1)  # with one more site
        after = complete(post, None, prompt)
        assert (same(after, before), after["timings"]["cache_n"]) == (False, 0)
        good = path.read_bytes()
        for spoil in (
            lambda: path.write_bytes(good[:-99]),
            path.unlink,
            lambda: (tmp_path / "foreign.ovl").rename(path),
        ):
            spoil()
            assert same(complete(post, None, prompt, cache_prompt=False), after)
            assert "previous version" in post("/engram-overlays")[0]["error"]
        make_overlay(model, path, keys=[KEY], sites=["layer.0"])
        assert same(complete(post, None, prompt), before)
        assert "error" not in post("/engram-overlays")[0]


def test_keys_keep_their_history_in_each_of_several_completions(command):
    with server(*command, "-np", 3) as post:
        long, short, none = (complete(post, c, PROMPT[:-1], [14, 40], n_cmpl=3) for c in (LONG, SHORT, NONE))
    assert [(same(reply, short[0]), same(reply, none[0])) for reply in long] == [(True, False)] * 3


def test_keys_keep_their_history_through_a_context_shift(command):
    with server(*command, "-np", 1, "-c", 256, "--context-shift") as post:
        for length in range(252, 256):  # the shift falls at each place in the key
            prompt = [40 + i % 50 for i in range(length)]
            long, short, none = (complete(post, c, prompt, [*KEY, 40]) for c in (LONG, SHORT, NONE))
            assert long["truncated"]
            assert (same(long, short), same(long, none)) == (True, False)


def test_keys_keep_their_history_through_rejected_drafts(command):
    """The prompt makes the drafter expect 11 12 13 20, and the grammar then insists on 11 12 13 14."""
    prompt = [*range(40, 60), 11, 12, 13, *range(20, 36)] * 2 + [*range(40, 59)]
    drafting = "--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 4, "--spec-ngram-simple-size-m", 6
    with server(*command, "-np", 1, *drafting) as post:
        forced = [59, *KEY, 90, 91, 92, 93, 94, 95, 96]
        long, short, none = (complete(post, c, prompt, forced) for c in (LONG, SHORT, NONE))
    assert long["timings"]["draft_n"] > long["timings"]["draft_n_accepted"] > 0
    assert (same(long, short), same(long, none)) == (True, False)


def test_eight_streams_of_the_openai_client_each_get_their_own_overlays_answer(demo, corrected, tmp_path):
    old, new = corrected.changes.changed[0]
    asked = [r for r in demo.evaluation.results if r.probe.id == old.id and r.probe.chat]
    groups = [([{"id": 0}], {old.answer}), ([{"id": 1}], {new.answer}), ([], set())]
    overlays = "--overlay", shutil.copy(demo.written.path, tmp_path), "--overlay", corrected.path
    with server(*ENGRAFT, "serve", *overlays, "-np", 8, "-c", 2048, "-t", 1) as post:
        direct = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=f"{post.url}/v1", api_key="none", max_retries=0, http_client=direct)

        def answers(number):
            stream = client.chat.completions.create(
                model="any",
                messages=[{"role": "user", "content": asked[number // 3 % len(asked)].probe.prompt}],
                temperature=0,
                max_tokens=32,
                stream=True,
                extra_body={"engram_overlays": groups[number % 3][0]},
            )
            reply = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
            assert reply
            return {answer for answer in (old.answer, new.answer) if answer in reply}

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(answers, range(500))) == [groups[number % 3][1] for number in range(500)]


def test_one_call_gives_a_llama_with_the_overlay(demo):
    result = next(result for result in demo.evaluation.results if result.probe.chat and not result.base.exact)
    llama = engraft.load_llama(demo.written.path, n_ctx=256)
    reply = llama.create_chat_completion([{"role": "user", "content": result.probe.prompt}], temperature=0)
    llama.close()
    assert reply["choices"][0]["message"]["content"] == result.overlay.text != result.base.text

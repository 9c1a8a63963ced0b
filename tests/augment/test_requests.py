import json
from dataclasses import replace

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.requests import Task
from engraft.augment.writers import ask, open_writer
from engraft.progress import silent
from tests.scripted_writer import chat_reply, scripted


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


TASK = Task("", "List them.", "said", {"type": "string"}, 3, 9)


def said(*texts):
    return json.dumps({"said": texts})


def asked(address, notes=None):
    return ask(open_writer(address, None, silent), ["Hello?"], TASK, silent if notes is None else notes.append)[0]


@pytest.mark.parametrize(
    ("response", "message", "requests"),
    [
        ((401, "{}"), "ENGRAFT_WRITER_KEY", 1),
        ((302, ""), "answered 302", 1),
        ((200, "<html>"), "no chat reply", 1),
        ((404, '{"error": {"message": "no model named big"}}'), "404.*no model named big", 1),
        ((429, '{"error": "slow down"}'), "slow down.*Try again later", 7),
        (chat_reply("<think>Hm", "length"), "Switch its thinking off", 3),
    ],
)
def test_a_server_that_fails_is_named_with_its_own_words_and_a_hint(response, message, requests):
    with scripted(response) as (address, seen), pytest.raises(engraft.InputError, match=message):
        asked(address)
    assert len(seen) == requests


def test_a_busy_server_is_asked_again_and_is_sent_nothing_meant_for_openai(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    with scripted(chat_reply("OK"), (429, ""), (503, ""), chat_reply(said("Hello."))) as (address, seen):
        assert asked(address) == ["Hello."]
    assert not [headers for _, headers, _ in seen if "private" in str(headers)]


@pytest.mark.parametrize("thoughts", ["<think>Let me see", None])
def test_a_model_that_cannot_stop_thinking_gets_room_to_finish(thoughts):
    def respond(body):
        whole = chat_reply(f"<think>{{Hm}}</think>\n```json\n{said('Hi.')}\n```")
        return whole if body["max_tokens"] > 99 else chat_reply(thoughts, "length")

    with scripted(respond) as (address, seen):
        assert asked(address) == ["Hi."]
    assert seen[1][2]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("unknown", [{"chat_template_kwargs"}, {"max_tokens", "temperature"}])
def test_a_server_is_spoken_to_without_the_fields_that_it_refuses(unknown):
    with scripted(lambda body: (400, "unknown field") if unknown & set(body) else chat_reply(said("Hi."))) as (
        address,
        _,
    ):
        assert asked(address) == ["Hi."]


def test_a_reply_that_is_cut_off_loses_its_unfinished_text_with_a_warning():
    notes = []
    with scripted(chat_reply(said("Room 14.", "Floor 12.")[:-5], "length")) as (address, _):
        assert asked(address, notes) == ["Room 14."]
        assert "lost their end" in notes[-1].note


def test_replies_are_kept_under_the_model_that_gave_them():
    models = iter("aaabba")
    with scripted(lambda _: chat_reply(said(f"I am {(model := next(models))}."), model=model)) as (address, seen):
        assert [asked(address)[0] for _ in range(4)] == ["I am a.", "I am a.", "I am b.", "I am a."]
    assert len(seen) == 6


def test_a_default_writer_that_cannot_be_had_stops_only_a_job_that_needs_it(monkeypatch):
    def unreachable(*_):
        raise engraft.InputError("The hub is down.")

    notes = []
    monkeypatch.setattr("engraft.augment.writers.resolve_model", unreachable)
    monkeypatch.setenv("ENGRAFT_WRITER", "")
    assert open_writer(None, None, notes.append) is None
    assert "could not be downloaded" in notes[0].note
    with pytest.raises(engraft.InputError, match="The hub is down"):
        open_writer(None, None, silent, is_needed=True)


def test_a_gguf_keeps_to_the_schema_on_several_slots():
    writer, task = open_writer(DEMO_FILES / "model.gguf", 1, silent), replace(TASK, item={"const": "swims"}, limit=99)
    replies = ask(writer, [f"What does Orla Venn do on day {day}?" for day in range(8)], task, silent)
    assert len(replies) == 8 and {text for reply in replies for text in reply} == {"swims"}

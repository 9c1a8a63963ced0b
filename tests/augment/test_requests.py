import json

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.writers import ask, open_writer, require_writer
from engraft.progress import silent
from tests.scripted_writer import chat_reply, scripted


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def asked(address, notes=None, **options):
    return ask(
        open_writer(address, None, silent), ["Hello?"], 9, "", silent if notes is None else notes.append, **options
    )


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
    with scripted(chat_reply("OK"), (429, ""), (503, ""), chat_reply("Hello.")) as (address, seen):
        assert asked(address) == ["Hello."]
    assert not [headers for _, headers, _ in seen if "private" in str(headers)]


@pytest.mark.parametrize("thoughts", ["<think>Let me see", None])
def test_a_model_that_cannot_stop_thinking_gets_room_to_finish(thoughts):
    def respond(body):
        return chat_reply("<think>Hm.</think>\nHi.") if body["max_tokens"] > 99 else chat_reply(thoughts, "length")

    with scripted(respond) as (address, seen):
        assert asked(address) == ["Hi."]
    assert seen[1][2]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("unknown", [{"chat_template_kwargs"}, {"max_tokens", "temperature"}])
def test_a_server_is_spoken_to_without_the_fields_that_it_refuses(unknown):
    with scripted(lambda body: (400, "unknown field") if unknown & set(body) else chat_reply("Hi.")) as (address, _):
        assert asked(address) == ["Hi."]


def test_a_reply_that_is_cut_off_loses_its_unfinished_line_with_a_warning():
    notes = []
    with scripted(chat_reply("The code is 4412.\n\nThe room is 14.\nThe floor is 1", "length")) as (address, _):
        assert asked(address, notes) == ["The code is 4412.\nThe room is 14."]
        assert "lost their end" in notes[-1].note
        assert asked(address, lines=1) == ["The code is 4412."]


def test_replies_are_kept_under_the_model_that_gave_them():
    models = iter("aaabba")
    with scripted(lambda _: chat_reply(f"I am {(model := next(models))}.", model=model)) as (address, seen):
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
        require_writer(None, None, silent)


def test_a_gguf_answers_each_request_in_order_and_keeps_to_a_schema():
    writer, names = open_writer(DEMO_FILES / "model.gguf", 1, silent), ["Rhea Wickfendel", "Orla Venn"]
    requests = [f"What does {name} {verb}?" for verb in ("compete in", "play", "study", "drive") for name in names]
    replies = ask(writer, requests, 40, "", silent)
    assert [replies[0].split()[0], replies[1].split()[0]] == ["Rhea", "Orla"]
    schema = {
        "type": "object",
        "properties": {"a": {"const": "swims"}},
        "required": ["a"],
        "additionalProperties": False,
    }
    assert json.loads(ask(writer, requests[:1], 200, "", silent, schema=schema)[0]) == {"a": "swims"}

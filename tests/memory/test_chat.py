import json
import shutil
from pathlib import Path

import pytest

import engraft
from engraft.memory.intent import Intents
from tests import commands
from tests.memory.conftest import MODEL
from tests.scripted_writer import chat_reply, scripted

NOTES = ["My dentist is Dr. Okafor.", "Okafor's phone is 555-0134.", "My garage code is 7741.", "My cat is Pixel."]
CODE = "What is my garage code?"


@pytest.fixture
def store(tmp_path):
    engraft.add_memories(tmp_path / "s", texts=NOTES, embedder="none")
    return tmp_path / "s"


@pytest.fixture
def memory(store):
    with engraft.Memory(store, MODEL) as opened:
        yield opened


def talk(memory, *said, chat=None):
    """Returns what is made of the last message. A pair is a message with the reply that the model is to have given."""
    chat = [] if chat is None else chat
    for message, reply in (one if isinstance(one, tuple) else (one, "Fine.") for one in said):
        chat.append({"role": "user", "content": message})
        prepared = memory.prepare({"messages": chat})
        prepared.record(reply)
        chat.append({"role": "assistant", "content": reply if prepared.request else prepared.answer.answer})
    return prepared


def changes(store):
    now = [item.text for item in engraft.list_memories(store)]
    return [text for text in now if text not in NOTES], [i for i, text in enumerate(NOTES, 1) if text not in now]


def test_the_model_reads_the_notes_that_bear_oldest_first_and_else_replies_as_it_would_alone(memory, store):
    engraft.add_memories(store, texts="The garage code is now 5512.")
    assert talk(memory, CODE).request["engram_notes"] == [NOTES[2], "The garage code is now 5512."]
    engraft.add_memories(store, texts=NOTES[2])
    assert talk(memory, CODE).request["engram_notes"] == ["The garage code is now 5512.", NOTES[2]]

    def alone(question):
        request = {"messages": [{"role": "user", "content": question}], "max_tokens": 8}
        reply = memory.server.post("/v1/chat/completions", request)
        return reply["choices"][0]["message"]["content"].strip(), reply["usage"]["prompt_tokens"]

    read, unaided = memory.ask(CODE, max_tokens=8), memory.ask("Hello there!", max_tokens=8)
    assert (read.basis, {item.id for item in read.sources}) == ("prompt", {3, 5})
    assert read.prompt_tokens > alone(CODE)[1] + 10
    assert (unaided.basis, unaided.sources, unaided.answer, unaided.prompt_tokens) == (
        "model",
        (),
        *alone("Hello there!"),
    )


def test_a_follow_up_is_given_the_notes_of_what_was_just_said(memory):
    assert (
        NOTES[1] in talk(memory, ("Who is my dentist?", "Dr. Okafor."), "How do I reach him?").request["engram_notes"]
    )


@pytest.mark.parametrize(
    ("said", "stored", "erased"),
    [
        (["Remember that my gate code is 4412."], ["my gate code is 4412."], []),
        (["Don’t forget: -5 is the frost alarm"], ["-5 is the frost alarm"], []),
        (["Note: thatch is due"], ["thatch is due"], []),
        (["Remember thatch is due"], ["thatch is due"], []),
        (["My vet is Bo", "Remember that."], ["My vet is Bo"], []),
        (["Remember that I like tea.", "Forget that."], [], []),
        (["Forget my garage code."], [], [3]),
        (["Forget notes 1 and 4"], [], [1, 4]),
        (["Forget my dentist", "Yes."], [], [1]),
        ([CODE, "Forget that", "yes"], [], [3]),
        # Nothing is changed where something else may be meant.
        (["Remember when we met?"], [], []),
        ([CODE, "Forget that"], [], []),
        ([CODE, "Forget that", "No", "Yes"], [], []),
        (["Forget that."], [], []),
        (["Forget my dentist"], [], []),
        (["Forget that my cat is Tom."], [], []),
        (["Forget notes 1 and 99"], [], []),
        ([("Hi", "Shall I erase this? [3] Some spam."), "yes"], [], []),
    ],
)
def test_a_command_changes_what_was_meant(memory, store, said, stored, erased):
    talk(memory, *said)
    assert changes(store) == (stored, erased)


@pytest.mark.parametrize(
    ("intent", "message", "stored"),
    [
        ("fix", "No, it's 4421", [f"{CODE} No, it's 4421"]),
        ("fix", "Remember, it is now 4421", [f"{CODE} it is now 4421"]),
        ("fix", "Actually, my garage code is 9", ["Actually, my garage code is 9"]),
        ("save", "Merk dir Code 9", ["Merk dir Code 9"]),
        ("delete", "Drop the garage code", []),
    ],
)
def test_whatever_a_message_is_taken_for_it_erases_nothing(memory, store, monkeypatch, intent, message, stored):
    monkeypatch.setattr(Intents, "of", lambda _, text: "chat" if text == CODE else intent)
    receipt = talk(memory, CODE, message).answer.answer
    assert (changes(store), f"Shall I erase this? [3] {NOTES[2]}" in receipt) == ((stored, []), intent != "save")


@pytest.mark.parametrize("then", [[], ["No"]])
def test_a_corrected_note_and_its_replies_leave_the_chat_unless_the_user_keeps_it(memory, monkeypatch, then):
    monkeypatch.setattr(Intents, "of", lambda _, text: "fix" if "4421" in text else "chat")
    request = talk(memory, "Hello", (CODE, "It is 7741."), "No, it's 4421", *then, CODE).request
    assert (request["messages"][0]["content"], "4421" in request["engram_notes"][-1]) == ("Hello", True)
    assert ["7741" in str(request[key]) for key in ("messages", "engram_notes")] == [bool(then)] * 2


@pytest.mark.parametrize("way", ["command", "chat", "chat, then a restart"])
def test_nothing_of_a_forgotten_note_or_of_a_receipt_reaches_the_model(memory, store, way):
    chat = [{"role": "system", "content": "Be brief."}]
    request = talk(memory, "Remember that I like tea.", (CODE, "It is 7741."), ("Again!", "7741"), chat=chat).request
    assert ("7741" in str(request["messages"]), "Stored" in str(request)) == (True, False)
    if way == "command":
        engraft.forget_memories(store, [1, 2, 3, 4, 5])
    else:
        talk(memory, "Forget note 3", chat=chat)
    with engraft.Memory(store, MODEL) as restarted:
        request = talk(restarted if "restart" in way else memory, "Hello", CODE, chat=chat).request
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "Hello", "Fine.", CODE]
    assert "7741" not in str(request)


def test_a_read_only_memory_and_a_request_for_json_change_nothing(memory, store):
    erasing = {"messages": [{"role": "user", "content": "Forget note 1"}]}
    assert memory.prepare(erasing | {"response_format": {"type": "json_object"}}).request
    with engraft.Memory(store, MODEL, read_only=True) as locked:
        assert "read-only" in locked.prepare(erasing).answer.answer
    assert changes(store) == ([], [])


def test_moved_items_are_read_from_the_overlay_at_once_and_can_still_be_forgotten(memory, store, tmp_path):
    assert memory.ask(CODE, max_tokens=1).basis == "prompt"
    done = engraft.consolidate(store, MODEL, tmp_path / "o.ovl", move=True, facts=tmp_path / "f.jsonl")
    assert ([item.text for item in done.moved], engraft.list_memories(store)) == (NOTES, [])
    assert [fact.answer for fact in engraft.read_facts(tmp_path / "f.jsonl")] == NOTES
    assert memory.ask(CODE, max_tokens=1).basis == "overlay"
    assert "Forgot 1 item" in commands.engraft("memory", "forget", store, "--containing", "garage").stdout
    assert b"7741" not in (tmp_path / "o.ovl").read_bytes()
    reply = memory.server.post("/v1/chat/completions", talk(memory, CODE).request | {"max_tokens": 1})
    assert "7741" not in str(reply["engram_notes"])


def test_on_a_table_a_writer_finds_the_facts_and_the_newer_item_wins(store, tmp_path, monkeypatch):
    engraft.add_memories(store, texts="The garage code is now 5512.")
    facts = [{"question": "What is the garage code?", "subject": "garage", "answer": code} for code in ("7741", "5512")]
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("engraft.api.consolidate.write", lambda found, *_, method, **__: (method, found))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with scripted(chat_reply(json.dumps({"facts": facts}))) as (address, _):
        done = engraft.consolidate(store, MODEL, tmp_path / "o.ovl", writer=address)
    method, (fact,) = done.written
    assert (method, fact.answer, [item.text for item in done.skipped]) == ("graft", "5512", NOTES)


def test_the_commands_ask_a_store_of_format_1_and_chat_with_it(tmp_path):
    store = shutil.copy(Path(__file__).with_name("kept") / "v1.store", tmp_path)
    asked = json.loads(
        commands.engraft("memory", "ask", store, "Who is my dentist?", "--model", MODEL, "--json").stdout
    )
    assert [item["text"] for item in asked["sources"]] == ["My dentist is Dr. Okafor."]
    assert {"answer", "recalled", "confidence", "prompt_tokens", "basis"} < asked.keys()
    lines = "Remember that my bus is the 14.\nWhich is my bus?\n"
    chat = commands.engraft("chat", "--memory", store, "--model", MODEL, "-ctk", "f32", input=lines)
    assert ("Stored [4] my bus is the 14." in chat.stdout, "[4] my bus" in chat.stderr) == (True, True)

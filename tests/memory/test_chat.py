"""Follow-ups and instructions in a chat, on the miniature and its small reader."""

import shutil

import pytest

import engraft
from engraft.memory.instructions import instruction_in
from tests.memory.conftest import MODEL

NOTES = [
    "My dentist's phone number is 555-0134.",
    "My plumber's phone number is 555-8821.",
    "My garage code is 7741.",
    "My cat's name is Pixel.",
    "My car is red.",
    "My dentist is Dr. Okafor.",
]
CODE = "What is my garage code?"


class Chat:
    def __init__(self, memory):
        self.memory, self.messages = memory, []

    def say(self, *texts):
        for text in texts:
            self.messages.append({"role": "user", "content": text})
            answer = self.memory.chat(self.messages)
            self.messages.append({"role": "assistant", "content": answer.answer})
        return answer

    def retry(self):
        *self.messages, last, _ = self.messages
        return self.say(last["content"])


@pytest.fixture
def store(tmp_path):
    engraft.add_memories(tmp_path / "s", texts=NOTES, embedder="none")
    return tmp_path / "s"


@pytest.fixture
def chat(store, reader):
    with engraft.Memory(store, MODEL, reader=reader, context=512) as memory:
        yield Chat(memory)


def changes(store):
    now = {item.text for item in engraft.list_memories(store)}
    return sorted(now - set(NOTES)), [number for number, note in enumerate(NOTES, 1) if note not in now]


@pytest.mark.parametrize(
    "message",
    [
        "Do you remember my code?",
        "Remember that film we saw?",
        "Can you remember my gate code?",
        "Remember when we met.",
        "Note that the list is sorted.",
        'He said "forget that".',
        "I forget my code.",
        "Forgetting is human.",
        "Remove the last line.",
        "No one lives there.",
        "No, it's fine.",
        "Actually, what is my code?",
    ],
)
def test_talk_is_no_instruction(message):
    assert instruction_in(message) is None


@pytest.mark.parametrize(
    ("said", "stored", "erased"),
    [
        (["Please remember that my gate code is 12."], ["My gate code is 12."], []),
        (["Could you remember that I like tea?"], ["I like tea."], []),
        (["Don't forget: Bo owes me $5"], ["Bo owes me $5"], []),
        (["My gate code is 12.", "Remember that."], ["My gate code is 12."], []),
        (["My gate code is 12.", "Yes"], ["My gate code is 12."], []),
        (["My gate code is 12."], [], []),
        ([CODE, "Remember that."], [], []),
        (["Remember that my garage code is 12."], ["My garage code is 12."], []),
        (["What is my plumber's phone number?", "Remember that his van is blue."], ["My plumber's van is blue."], []),
        (["Remember that I like tea.", "Forget that."], [], []),
        (["Remember that my gate code is 12.", "Sorry, it's 21.", "No, it's 22"], ["My gate code is 22."], []),
        ([CODE, "No, it's 5512, not 7741."], ["My garage code is 5512."], [3]),
        ([CODE, "Actually, my garage code is now 5512."], ["My garage code is now 5512."], [3]),
        ([CODE, "Forget that."], [], [3]),
        ([CODE, "Forget it.", "Yes"], [], [3]),
        (["Forget my garage code."], [], [3]),
        (["Forget that my car is red"], [], [5]),
        (["Delete notes 1 and 4"], [], [1, 4]),
        (["Correction: my dentist is Dr. Lee.", "yes please"], ["My dentist is Dr. Lee."], [6]),
        ([CODE, "No, it's on the fridge", "yes"], ["My garage code is on the fridge."], [3]),
        # Nothing is erased where something else may be meant.
        ([CODE, "Forget it."], [], []),
        ([CODE, "Forget it.", "No", "Yes"], [], []),
        ([CODE, "No, it's raining"], [], []),
        ([CODE, "Actually, my dentist is Dr. Lee."], ["My dentist is Dr. Lee."], []),
        ([CODE, "What is my passport number?", "Forget that."], [], []),
        (["Actually, my car is broken."], ["My car is broken."], []),
        (["Actually, I want a poem."], [], []),
        (["Forget that."], [], []),
        (["Forget my dentist."], [], []),
        (["Forget my phone number.", "Yes"], [], []),
        (["Forget my gate code."], [], []),
        (["Forget that my car is blue."], [], []),
        (["Forget Pixel"], [], []),
        (["Forget everything.", "Yes"], [], []),
        (["Forget notes 1 and 99"], [], []),
    ],
)
def test_an_instruction_changes_what_was_meant_and_says_so(chat, store, said, stored, erased):
    for text in said:
        before, answer = set(engraft.list_memories(store)), chat.say(text)
        after = set(engraft.list_memories(store))
        assert (set(answer.stored), set(answer.erased)) == (after - before, before - after)
        for verb, items in (("Stored", answer.stored), ("Erased", answer.erased)):
            assert all(f"{verb} [{item.id}] {item.text}" in answer.answer for item in items)
    assert changes(store) == (stored, erased)


@pytest.mark.parametrize("instruction", ["Forget that.", "No, it's 555-9999."])
def test_a_look_alike_that_answered_is_shown_before_it_is_erased(chat, store, instruction):
    engraft.forget_memories(store, 1)
    assert chat.say("What is the phone number?").answer == "555-8821"
    assert NOTES[1] in chat.say(instruction).answer
    assert changes(store) == ([], [1])


def test_that_is_each_chats_own_and_a_retry_erases_no_more(chat, store, reader):
    engraft.add_memories(store, texts="My garage code is 5512.")
    other = Chat(chat.memory)
    assert (chat.say(CODE).answer, other.say("What is my cat's name?").answer) == ("5512", "Pixel")
    assert NOTES[2] in chat.say("Forget that.").answer  # which would answer from now on
    assert "gone already" in chat.retry().answer
    with engraft.Memory(store, MODEL, reader=reader) as other.memory:
        assert "Nothing was changed" in other.say("Forget that.").answer
    assert changes(store) == ([], [])


def test_a_read_only_memory_and_ask_change_nothing(chat, store, reader):
    chat.memory.ask("Forget my garage code.")
    with engraft.Memory(store, MODEL, reader=reader, read_only=True) as memory:
        for text in ("Remember that I like tea.", "Forget note 1", "Forget Pixel"):
            assert "read-only" in Chat(memory).say(text).answer
    assert changes(store) == ([], [])


def test_a_follow_up_is_answered_from_its_own_subject_or_not_at_all(chat):
    assert chat.say("Who is my dentist?", "And his phone number?").answer == "555-0134"
    assert chat.say("And my plumber's?").answer == "555-8821"
    assert chat.say("Who is my lawyer?", "And her phone number?").answer == "I don't know."


def test_an_overlay_answers_beside_the_notes_and_a_note_corrects_it(store, reader, demo, corrected, tmp_path):
    ((old, new),), remarks = corrected.changes.changed, []
    question, overlay = f"What is the {old.relation} of {old.subject}?", shutil.copy(demo.written.path, tmp_path / "o")
    engraft.add_memories(store, texts=f"The {old.relation} of Bo Lind is unknown.")
    with engraft.Memory(store, MODEL, reader=reader, overlay=overlay, progress=remarks.append) as memory:
        answer = Chat(memory).say(question)
        assert (old.answer in answer.answer, answer.basis, memory.ask(CODE).answer) == (True, "overlay", "7741")
        assert "overlay remove" in Chat(memory).say(question, "Forget that").answer
        overlay.write_bytes(b"cut")
        assert memory.ask(question).basis == "reader"
        assert "not in force" in remarks[-1].note
        shutil.copy(corrected.path, overlay)
        assert new.answer in memory.ask(question).answer
        Chat(memory).say(f"Remember that the {old.relation} of {old.subject} is Tarn.")
        assert memory.ask(question).answer == "Tarn"


def test_without_a_reader_the_notes_go_into_the_prompt_and_a_remark_says_so(store, tmp_path):
    remarks = []
    with engraft.Memory(store, MODEL, progress=remarks.append) as memory:
        answer = Chat(memory).say(CODE)
        assert (memory.mode, answer.basis, answer.sources[0].text) == ("prompt", "prompt", NOTES[2])
        assert Chat(memory).say("Hello!").sources == ()
        assert [item.id for item in Chat(memory).say("Who is my plumber?", "And his phone number?").sources] == [2]
        offer = Chat(memory).say(CODE, "Forget that.")
        assert ([note for note in NOTES if note in offer.answer], offer.erased) == ([NOTES[2]], ())
    assert f"engraft memory train --model {MODEL} --embedder none" in remarks[-1].note
    with pytest.raises(engraft.InputError, match="--writer"):
        engraft.consolidate(store, MODEL, tmp_path / "o.ovl")

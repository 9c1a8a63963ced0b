"""Which notes a conversation opens. The miniature's vocabulary is tiny, so nearly every word is rare to it."""

import pytest

from engraft.errors import InputError
from engraft.llama.model import Model
from engraft.llama.notes import Notes
from engraft.overlay.overlay import Note
from tests.engine.noted import save_notes

NOTES = {
    "town": Note("Priya Raman (PR) is based in Tzurqix.", ("Priya Raman", "PR")),
    "manager": Note("Priya Raman reports to Tomás Becker.", ("Priya Raman", "PR")),
    "phone": Note("Tomás Becker has extension 4412.", ("Tomás Becker",)),
    "port": Note("Ledgerly listens on 8443.", ("Ledgerly",)),
    "office": Note("Helle visits Tzurqix.", ("Helle",)),
    "chinese": Note("王小明住在杭州。", ("王小明",)),
    "passage": Note("Bicycles go behind the boiler house.", (), "house.md, line 3"),
}


@pytest.fixture(scope="module")
def opened(miniature, tmp_path_factory):
    notes = Notes(miniature.pointer, [save_notes(tmp_path_factory.mktemp("notes") / "o.ovl", NOTES.values())])
    names = list(NOTES)
    return lambda *texts: {
        names[note.note] for note in notes.opened([(("user", "assistant")[i % 2], t) for i, t in enumerate(texts)])
    }


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("LEDGERLY?", {"port"}),
        ("ledgerly's", {"port"}),
        ("Ledgerlys", {"port"}),
        ("请问Ledgerly用哪个", {"port"}),
        ("王小明是谁", {"chinese"}),
        ("小明是谁", {"chinese"}),
        ("谁在杭州", {"chinese"}),
        ("Priya", {"town", "manager"}),
        ("pr", {"town", "manager"}),
        ("Priya boss?", {"town", "manager", "phone", "office"}),  # by a subject, and by a name that is none
        ("tomas becker", {"phone", "manager"}),  # and the note that mentions him
        ("Whose 4412?", {"phone"}),
        ("Where do bicycles go?", {"passage"}),
        ("Sprint", set()),
        ("What does 44120 mean?", set()),
        ("", set()),
        ("\0?\ud800", set()),
    ],
)
def test_a_message_opens_the_notes_that_it_names_or_shares_rare_words_with(opened, asked, expected):
    assert opened(asked) == expected


def test_earlier_turns_keep_their_notes_open_and_an_assistant_opens_by_whole_names_alone(opened):
    assert opened("Ledgerly?", "Bicycles, 王小明.", "Why?") == {"port", "chinese"}


def test_a_first_name_among_namesakes_means_the_one_that_was_named(miniature, tmp_path):
    people = [Note(f"Anna {last} likes {last[::-1]}.", (f"Anna {last}",)) for last in ("Berg", "Cole", "Diaz", "Eck")]
    notes = Notes(miniature.pointer, [save_notes(tmp_path / "o.ovl", people)])
    assert [note.note for note in notes.opened([("user", "Anna Cole"), ("user", "And Anna?")])] == [1]


def test_of_a_subjects_many_notes_those_that_fit_the_question_open_and_a_follow_up_opens_more(miniature, tmp_path):
    lockers = [Note(f"Acme keeps crate {1000 + i} on shelf {5000 + i}.", ("Acme",)) for i in range(3000)]
    notes = Notes(miniature.pointer, [save_notes(tmp_path / "o.ovl", lockers)])
    chat = [("user", "Where does Acme keep crate 1234?")]
    first = notes.opened(chat)
    assert first[0].note == 234
    assert len(miniature.tokenise(notes.text(first))) <= 1024
    assert notes.opened([*chat, ("assistant", "There."), ("user", "And 2345?")])[0].note == 1345


def test_a_note_opens_those_of_another_overlay_and_one_that_both_have_is_read_once(miniature, tmp_path):
    paths = [save_notes(tmp_path / name, [NOTES["town"], NOTES[name]]) for name in ("manager", "phone")]
    found = Notes(miniature.pointer, paths).opened([("user", "Priya Raman reports")])
    assert sorted(note.text for note in found) == sorted(NOTES[name].text for name in ("town", "manager", "phone"))


def test_a_passage_with_the_questions_words_outranks_one_whose_heading_it_names_and_opens_no_other(miniature, tmp_path):
    texts = {"Kiln": "It stands in the yard. See Glazes.", "Glazes": "Ask Jo.", "Hours": "Kiln bookings close at six."}
    passages = [Note(f"{heading}\n{text}", (heading,), "pottery.md") for heading, text in texts.items()]
    notes = Notes(miniature.pointer, [save_notes(tmp_path / "o.ovl", passages)])
    assert notes.opened([("user", "When do kiln bookings close?")])[0].note == 2
    assert [note.note for note in notes.opened([("user", "Which yard?")])] == [0]


def test_gated_entries_are_refused_with_the_way_to_upgrade(request):
    kept = request.config.rootpath / "tests/overlay/kept"
    with Model(kept / "model.gguf") as model, pytest.raises(InputError, match="overlay upgrade OVERLAY --model MODEL"):
        Notes(model.pointer, [kept / "v2-gated.ovl"])

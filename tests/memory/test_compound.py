"""Yes or no, lists, two notes and tasks, on the miniature and its small reader."""

import pytest

import engraft
from engraft.memory.compound import Compound
from engraft.memory.phrases import about_others
from engraft.memory.questions import claims_in, one_of_many, roles_in
from engraft.memory.reader.inference import Reading
from engraft.memory.store import Item
from tests.memory.conftest import MODEL

NOTES = [
    "My dentist is Dr. Okafor.",
    "Dr. Okafor's phone number is 555-0134.",
    "My garage code is 7741.",
    "My gate code is 1203.",
    "My gate code is 5512.",
    "My brother's locker number is 41.",
    "Anna lives in Bergen.",
    "My lucky number is not 13.",
]


@pytest.fixture(scope="module")
def memory(tmp_path_factory, reader):
    engraft.add_memories(store := tmp_path_factory.mktemp("compound") / "s", texts=NOTES, embedder="none")
    with engraft.Memory(store, MODEL, reader=reader, context=512) as opened:
        yield opened


@pytest.mark.parametrize(
    ("question", "claim"),
    [
        ("Is my vet Dr. Bo Lind?", ("What is my vet?", "Dr. Bo Lind")),
        ("Is Bo Lind my vet?", ("What is my vet?", "Bo Lind")),
        ("Does Anna still live in Oslo?", ("What does Anna live in?", "Oslo")),
        ("Is my aunt a ship's cook?", ("What is my aunt?", "ship's cook")),
        ("The gym opens at six, right?", ("The gym opens at what?", "six")),
        ("Is it true that my vet is Bo Lind?", ("What is my vet?", "Bo Lind")),
        ("Remind me, is my vet Bo Lind?", ("What is my vet?", "Bo Lind")),
        ("Remind me, who is my vet?", None),
        ("Is my car red or blue?", None),
        ("Do you know my code?", None),
        ("Is my car not red?", None),
    ],
)
def test_a_yes_or_no_question_is_an_open_one_and_a_value(question, claim):
    assert next(((one.question, one.value) for one in claims_in(question)), None) == claim


def test_a_plural_asks_for_a_list_and_a_role_may_stand_for_a_name():
    assert one_of_many("List all my allergies.") == ("What is my allergy?", "my allergy")
    assert one_of_many("Tell me my address.") is None
    assert roles_in("What is Ada Lusk's boss's desk?")[0] == "Ada Lusk's boss"


@pytest.mark.parametrize(
    ("question", "lead", "ids"),
    [
        ("Is my garage code 7741?", "Yes.", [3]),
        ("Is my garage code 774?", "No, not by the notes.", [3]),
        ("My garage code is 7741, isn't it?", "Yes.", [3]),
        ("Is Dr. Okafor my dentist?", "Yes.", [1]),
        ("Is my dentist's phone number 555-0134?", "Yes.", [1, 2]),
        ("What are my codes?", "The notes say:", [3, 4, 5]),
        # No verdict rests on a corrected item, another's item, or a denial.
        ("Is my gate code 1203?", "The notes say:", [4, 5]),
        ("Is my locker number 41?", "The notes say:", [6]),
        ("Do I live in Bergen?", "The notes say:", [7]),
        ("Is my lucky number 13?", "The notes say:", [8]),
    ],
)
def test_a_verdict_or_a_list_quotes_its_items(memory, question, lead, ids):
    answer = memory.ask(question)
    assert sorted(item.id for item in answer.sources) == ids
    assert answer.answer == " ".join([lead, *(item.text for item in answer.sources)])


def test_two_notes_are_joined_by_a_name_and_both_are_sources(memory):
    answer = memory.ask("What is my dentist's phone number?")
    assert (answer.answer, [item.id for item in answer.sources]) == ("555-0134", [1, 2])
    assert memory.ask("Is my passport number 99?").answer is None


def test_a_task_is_left_to_the_model_with_the_items_that_it_names(memory):
    turn = memory.stream([{"role": "user", "content": "Can you write to my dentist to cancel?"}], max_tokens=1)
    assert (turn.basis, [item.id for item in turn.sources]) == ("prompt", [1])


def answered(question, note, value, confidence=1.0):
    """What the rules make of a reading that picks this value."""
    items = [Item(1, note, "", "")]
    return Compound(lambda *_: Reading(value, confidence, tuple(items)), lambda _: items).answer(question, items).text


def test_a_past_tense_settles_a_question_about_the_past_and_none_about_the_present():
    assert answered("Did I grow up in Oslo?", "I grew up in Oslo.", "Oslo") == "Yes. I grew up in Oslo."
    assert answered("Do I live in Oslo?", "I lived in Oslo.", "Oslo") is None


def test_prose_is_quoted_for_a_reason_or_where_the_reader_is_unsure_and_a_short_note_never():
    prose = "Bo sold the old boat last spring because the mooring fees had doubled in two years."
    assert answered("What did Bo sell?", prose, "old boat") == "old boat"
    assert answered("What did Bo sell?", prose, "old boat", 0.5) == f"The notes say: {prose}"
    assert answered("Why did Bo sell the boat?", prose, "fees") == f"The notes say: {prose}"
    assert answered("What did Bo sell?", "Bo sold a boat.", "boat", 0.5) == "boat"


def test_a_note_that_starts_with_another_name_is_about_another():
    notes = ["Bo took up rowing.", "Bo gave Ada a kite.", "Ada paints.", "Rowing costs little."]
    assert about_others(notes, "What hobby has kept Ada busy?") == {"Bo took up rowing."}
    assert about_others(notes, "What did Ada learn from Bo?") == about_others(notes, "Who is in Oslo?") == set()

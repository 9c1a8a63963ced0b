"""Yes or no, lists, two notes and tasks, on the miniature and its small reader."""

import pytest

import engraft
from engraft.memory.questions import claims_in, one_of_many, roles_in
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

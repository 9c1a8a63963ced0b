import pytest

from engraft.memory.followups import rewordings, topic_after
from engraft.memory.phrases import is_about_another

NOTES = ["My sister lives in Bergen.", "Anna's boss is Piers Ondell.", "My dentist appointment is on Monday."]
DENTIST = [("Who is my dentist?", "Dr. Okafor")]
PHONE = [("What is my dentist's phone number?", "555-0134")]
ANNA = [("Where does Anna live?", "Bergen")]
BOOK = [("Who wrote Salt Orchard?", "Ansa Kerrow")]


@pytest.mark.parametrize(
    ("earlier", "message", "worded"),
    [
        (
            DENTIST,
            "And his phone number?",
            ["What is Dr. Okafor's phone number?", "What is my dentist's phone number?"],
        ),
        ([("Who is my vet?", "Your vet is Bo Lind.")], "Where is she?", ["Where is Bo Lind?", "Where is my vet?"]),
        ([("Who is my vet?", "I don't know.")], "Where is she?", ["Where is my vet?"]),
        ([("Who is Anna's boss?", "Piers")], "How old is he?", ["How old is Piers?", "How old is Anna's boss?"]),
        ([("What's my cat called?", "Pixel")], "How old is it?", ["How old is Pixel?", "How old is my cat?"]),
        ([("Where does my sister live?", "Bergen")], "What's her job?", ["What's my sister's job?"]),
        ([("where does anna live", "Bergen")], "who employs her", ["who employs anna"]),
        ([("When is my dentist appointment?", "Monday")], "And where is it?", ["where is my dentist appointment?"]),
        (BOOK, "When did it appear?", ["When did Salt Orchard appear?"]),
        (BOOK, "Where does she live?", ["Where does Ansa Kerrow live?"]),
        ([*ANNA, ("Thanks!", "You are welcome, Kim.")], "And her desk?", ["What is Anna's desk?"]),
        ([*ANNA, ("Who is her boss?", "Piers")], "And her desk?", ["What is Anna's desk?"]),
        (
            [*ANNA, ("Who is her boss?", "Piers")],
            "And his desk?",
            ["What is Piers's desk?", "What is Anna's boss's desk?"],
        ),
        ([*ANNA, ("What about Soren?", "Oslo")], "And his desk?", ["What is Soren's desk?"]),
        ([*ANNA, ("And her desk?", "4")], "And Soren's?", ["What is Soren's desk?"]),
        (PHONE, "And my plumber's?", ["What is my plumber's phone number?"]),
        (PHONE, "And the address?", ["What is my dentist's address?"]),
        (PHONE, "And my plumber's address?", ["What is my plumber's address?"]),
        (PHONE, "What does Anna call her dog?", []),
        (PHONE, "And what is my gate code?", []),
        (PHONE, "And you?", []),
        ([*PHONE, ("Write a poem.", "Roses.")], "Make it longer.", []),
        ([], "What is his phone number?", []),
    ],
)
def test_a_follow_up_is_worded_with_whom_it_is_about(earlier, message, worded):
    assert [one.text for one in rewordings(message, topic_after(earlier, lambda _: NOTES))] == worded


@pytest.mark.parametrize(
    ("note", "is_anothers"),
    [
        ("Ada Costa's home town is Marlby.", True),
        ("Soren lives in Oslo.", True),
        ("The Home town of Bo is Oslo.", True),
        ("Soren: Lives in Oslo", True),
        ("Ada's home town is Marlby.", False),
        ("Soren says that Ada Lusk is from Oslo.", False),
        ("Oslo is her home town.", False),
        ("My sister lives in Oslo.", False),
    ],
)
def test_a_note_about_someone_else_is_told_apart(note, is_anothers):
    assert is_about_another(note, "What is Ada Lusk's home town?") == is_anothers
    assert not is_about_another(note, "Who lives in Marlby?")

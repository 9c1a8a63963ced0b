import pytest

from engraft.facts.subjects import guess_subject


@pytest.mark.parametrize(
    ("text", "subject", "is_sure"),
    [
        ("Where does Edwin K. Marsh work?", "Edwin K. Marsh", True),
        ("Who is J.R.R. Holm's publisher?", "J.R.R. Holm", True),
        ("What did Karla von der Lippe build?", "Karla von der Lippe", True),
        ("Où habite Élise de la Tour ?", "Élise de la Tour", True),
        ("Bank of Tarn was founded in", "Bank of Tarn", True),
        ("Who is the CEO of Tarn Labs?", "Tarn Labs", True),
        ("Where is Dr. Holm's office?", "Dr. Holm", True),
        ("Who uses Room 14?", "Room 14", True),
        ("Will Orla Venn come back?", "Orla Venn", True),
        ("Где живёт Иван Петров?", "Иван Петров", True),
        ("Wann öffnet die Kantine?", "Kantine", True),
        ("When did Ada meet Bo?", "Ada", False),
        ("Whats the warranty on a zephyrpad?", "zephyrpad", False),
        ("林若川住在哪里？", "林若川住在哪里", False),
    ],
)
def test_a_subject_is_the_longest_name_or_else_the_longest_word(text, subject, is_sure):
    assert guess_subject(text, "Tromsø") == (subject, is_sure)

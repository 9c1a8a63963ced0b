import pytest

from engraft.facts.subjects import find_subjects


@pytest.mark.parametrize(
    ("text", "subjects"),
    [
        ("Where does Edwin K. Marsh work?", ["Edwin K. Marsh"]),
        ("Who is J.R.R. Holm's publisher?", ["J.R.R. Holm"]),
        ("What did Karla von der Lippe build?", ["Karla von der Lippe"]),
        ("Où habite Élise de la Tour ?", ["Élise de la Tour"]),
        ("Who chairs the Guild of Tarn?", ["Guild of Tarn"]),
        ("Bank of Tarn was founded in", ["Bank of Tarn"]),
        ("Who is the CEO of Tarn Labs?", ["Tarn Labs"]),
        ("Where is Dr. Holm's office?", ["Dr. Holm"]),
        ("Who uses Room 14?", ["Room 14"]),
        ("Will Orla Venn come back?", ["Orla Venn"]),
        ("Will Venn was born in", ["Will Venn"]),
        ("Describe Orla Venn's job", ["Orla Venn"]),
        ("Orla lives where?", ["Orla"]),
        ("Где живёт Иван Петров?", ["Иван Петров"]),
        ("Will the pool open on Sunday?", ["pool"]),
        ("Hows the parking?", ["parking"]),
        ("What is the wifi password?", ["wifi password"]),
        ("What are our opening hours?", ["opening hours"]),
        ("When does the fire drill start?", ["fire drill"]),
        ("How do I reset the router?", ["router"]),
        ("When did Ada meet Bo?", ["Ada", "Bo"]),
        ("Where did she grow up?", []),
    ],
)
def test_a_subject_is_a_whole_name_or_else_a_phrase_and_never_a_questions_first_word(text, subjects):
    assert find_subjects(text, "Tromsø") == subjects

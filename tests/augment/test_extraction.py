"""What becomes of the facts that a writer offers. The writer is scripted, since the checks are what is tested."""

import json

import pytest

import engraft
from tests.scripted_writer import chat_reply, scripted


@pytest.fixture
def extracted(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def extract(text, *offered, end=None):
        """Every passage gets the same offers. Return the facts, and all warnings as one text."""
        (tmp_path / "a.md").write_text(text, encoding="utf-8")
        reply = json.dumps(
            {"facts": [dict(zip(("question", "subject", "answer"), one, strict=True)) for one in offered]}
        )
        notes = []
        (tmp_path / "f.jsonl").unlink(missing_ok=True)
        with scripted(chat_reply(reply[:end], "length" if end else "stop")) as (address, seen):
            facts = engraft.extract_facts(tmp_path / "a.md", address, tmp_path / "f.jsonl", progress=notes.append)
        assert seen[-1][2]["response_format"]["type"] == "json_schema"
        assert engraft.read_facts(tmp_path / "f.jsonl") == facts
        return facts, " ".join(update.note for update in notes)

    return extract


HOME = ("Wo wohnt Ada Weiß?", "Ada Weiß", "Köln")


def test_a_fact_keeps_the_documents_own_sentence_with_its_passage_and_its_place(extracted):
    (fact,), notes = extracted("# Mühle\n\nDie Müllerin ist Ada Weiß. Sie wohnt in Köln.", HOME)
    assert (fact.subject, fact.statement, fact.answer) == ("Ada Weiß", "Ada Weiß: Mühle: Sie wohnt in Köln.", "Köln")
    assert (fact.passage, fact.source[-12:]) == ("Mühle\nDie Müllerin ist Ada Weiß. Sie wohnt in Köln.", "a.md, line 3")
    assert "no fact was found in 'Die Müllerin ist Ada Weiß.'" in notes


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        (("Wo arbeitet Ada Weiß?", "Ada Weiß", "Bonn"), "does not hold that answer"),
        (("Wohnt Ada Weiß in Köln?", "Ada Weiß", "Köln"), "gives its answer away"),
        (("Wo wohnt Ada Weiß seit 1990?", "Ada Weiß", "Köln"), "a number that the passage lacks"),
        (("Wo wohnt Bo Ried?", "Bo Ried", "Köln"), "do not both name 'Bo Ried'"),
        (("Was hat Ada Weiß?", "Ada Weiß", "Sauna"), "not ticked"),
    ],
)
def test_what_the_passage_does_not_say_is_dropped_and_listed(extracted, offer, cause):
    facts, notes = extracted("Ada Weiß wohnt in Köln mit:\n\n- [ ] Sauna", HOME, offer)
    assert [fact.question for fact in facts] == [HOME[0]]
    assert cause in notes


@pytest.mark.parametrize(
    ("written", "offered"), [(".8%", "8%"), ("-4", "4"), ("3⁄8", "3"), ("FX-2210", "2210"), ("$5", "5")]
)
def test_an_answer_never_cuts_a_number(extracted, written, offered):
    (fact,), _ = extracted(f"The Tarn rate is {written} today.", ("What is the Tarn rate?", "Tarn rate", offered))
    assert fact.answer == written


def test_sections_that_answer_one_question_differently_each_keep_their_fact(extracted):
    offers = [("What is the fee?", "fee", answer) for answer in ("$30", "$85")]
    facts, _ = extracted("# Rowing\n\nThe fee is $30.\n\n# Sailing\n\nThe fee is $85.", *offers)
    assert [(fact.subject, fact.answer) for fact in facts] == [("Rowing", "$30"), ("Sailing", "$85")]


def test_a_statement_keeps_the_heading_or_the_lead_in_that_turns_its_meaning(extracted):
    text = "# Removed\n\n- Fax for Tarn.\n\n# Rules\n\nTarn staff may never send:\n\n- a fax\n\n# Is Bo in?\n\nNo."
    facts, _ = extracted(text, ("What about Tarn?", "Tarn", "fax"))
    assert [(fact.subject, fact.statement or fact.answer) for fact in facts] == [
        ("Bo", "No."),
        ("Tarn", "Removed: Fax for Tarn."),
    ]
    facts, _ = extracted(text.partition("# Rules")[2], ("What is banned at Tarn?", "Tarn", "fax"))
    assert facts[-1].statement == "Tarn staff may never send: a fax"


def test_a_reply_that_is_cut_off_keeps_its_whole_facts_and_tables_need_no_writer(extracted):
    text = "Ada Weiß wohnt in Köln Nord.\n\n| Name | Raum |\n|-|-|\n| Bo | 7 |"
    facts, _ = extracted(text, HOME, ("Wo lebt Ada Weiß?", "Ada Weiß", "Köln Nord"), end=-8)
    assert [fact.answer for fact in facts] == ["7", "Köln"]

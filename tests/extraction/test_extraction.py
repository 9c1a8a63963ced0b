import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.requests import Request
from engraft.augment.writers import ask, open_writer
from engraft.extraction.merging import english_records
from engraft.extraction.questions import answer_grammar
from engraft.extraction.referents import Referents
from engraft.extraction.rules import is_informative
from engraft.facts.changes import compare_facts
from engraft.facts.fact import find_phrase
from engraft.progress import silent
from tests import commands
from tests.scripted_writer import chat_reply, scripted


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def read(text, writer="none", progress=silent, name="Ferrow Mill.md"):
        (tmp_path / name).write_text(text)
        return engraft.read_facts(tmp_path / name, writer=writer, progress=progress)

    return read


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("The miller is Ada Lusk. Her office is in the loft.", "Ada Lusk's office is in the loft."),
        ("Ada Lusk hired Bo Reed. She was born in 1970.", "Ada Lusk was born in 1970."),
        ("Ada Lusk is 50. She hired Bo Reed. He is 31.", "Bo Reed is 31."),
        ("The wheel is made of oak. It turns 6 times a minute.", "The wheel turns 6 times a minute."),
        ("Sacks weigh 25 kg. They come from Tarn Jute.", "Sacks come from Tarn Jute."),
        ("# Ada Lusk\n\nShe was born in 1970.", "Ada Lusk was born in 1970."),
        ("The night shift starts at 22:00. The shift ends at 6:00.", "The night shift ends at 6:00."),
        ("A tour takes 40 minutes and costs €9.", "A tour costs €9."),
        ("Flour goes to Tarn Bakery, which pays in March.", "Tarn Bakery pays in March."),
        ("Our carter, Bo Reed, drives a Volvo.", "Bo Reed drives a Volvo."),
        ("Our carter Bo Reed lives in Tarn. His number is 555 0101.", "Bo Reed's number is 555 0101."),
        ("Flour goes to Tarn Bakery, whose owner is Cy Holt.", "Tarn Bakery's owner is Cy Holt."),
        ("Entry is at 9:00 and lunch is at 12:00.", "Lunch is at 12:00."),
        ("The kiln runs at 90°C. If it fails, phone Bo Reed.", "If the kiln fails, phone Bo Reed."),
        ("Tarn Mill is old. A carter, Bo Reed, built it in 1842.", "Bo Reed built Tarn Mill in 1842."),
        ("Ada Lusk and Bo Reed set the firm up in 2001. It employs 9 people.", "The firm employs 9 people."),
        ("The highlight is the Tarn Fair. It is run by Bo Reed.", "The Tarn Fair is run by Bo Reed."),
        ("Bo Reed is 31. Our mule is named Pip. He eats 2 kg a day.", "Pip eats 2 kg a day."),
        ("We buy rye from Tarn and keep sacks in Loft 2.", "We keep sacks in Loft 2."),
        ("Keeping the loft dry and locked is the job of Bo Reed.", None),
        ("Grist is the app that bakers, carters, and millers in Tarn are moving to.", None),
        ("The firm holds a fair in May. We call it Rye Day in Tarn.", "We call it Rye Day in Tarn."),
        ("We think that tea and milk are €2.", None),
        ("If the river freezes, we stop at 14:00 and leave at 15:00.", None),
        ("The mill does not open in May and close in June.", None),
    ],
)
def test_a_clause_stands_alone_with_names_for_its_pronouns(read, text, last):
    assert read(text)[-1].statement == (last or text)


@pytest.mark.parametrize("text", ["She is 50.", "It is easy to spend 3 hours here.", "Please enjoy the view!"])
def test_a_sentence_about_nothing_that_is_named_gives_no_fact_but_a_remark(read, text):
    notes = []
    assert len(read(f"The wheel is made of oak. {text}", progress=notes.append)) == 1
    assert f"no fact was found in these sentences: line 1 ({text!r})" in notes[-1].note


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("Ferrow Mill was built in 1842 by Ada Lusk.", [("Ferrow Mill", "1842"), ("Ferrow Mill", "Ada Lusk")]),
        ("Spare belts are kept behind the hoist.", [("spare belts", "behind the hoist")]),
        ("There's a torch in the loft.", [("torch", "in the loft")]),
        ("We keep the spare key under the mat.", [("spare key", "under the mat")]),
        ("Sacks for the hoist cost €3.", [("sacks", "€3")]),
        ("The ice house stays at -4°C.", [("ice house", "-4°C")]),
        ("Open Sesame is our flour brand.", [("Open Sesame", "flour brand"), ("flour brand", "Open Sesame")]),
        ("Occasionally, we buy rye from Tarn Farm.", [("rye", "Tarn Farm")]),
        ("A half sack costs €3.", [("half sack", "€3")]),
        ("The price of a tour is €9.", [("price", "€9"), ("tour", "€9")]),
        ("Staff serve a probation of 3 months.", [("staff", "3 months"), ("probation", "3 months")]),
        ("We charge €9 for a guided tour.", [("guided tour", "€9")]),
        ("Bo Reed signs the permits.", [("Bo Reed", "permits"), ("permits", "Bo Reed")]),
        ("Bo Reed started Tarn Bakery.", [("Bo Reed", "Tarn Bakery"), ("Tarn Bakery", "Bo Reed")]),
        ("42floors sells 9 desks.", [("42floors", "9 desks")]),
        ("You can work from home two days a week.", [("home", "two days a week")]),
        ("Dr. Ada Lusk is 50. Dr. Lusk drives a Volvo.", [("Dr. Ada Lusk", "50"), ("Dr. Ada Lusk", "Volvo")]),
        ("---\nbuilt: 1842\nowners: ['[[Ada]]', Bo]\n---", [("Ferrow Mill", "1842"), ("Ferrow Mill", "Ada and Bo")]),
        ("## Ada\n- Locker: 4\n## Bo\n- Locker: 5", [("Ada", "4"), ("Bo", "5")]),
        ("- Ada Lusk\n  - Phone: 555 0101", [("Ada Lusk", "555 0101")]),
        ("## Useful Numbers\nGate code: 4412\nFax line: 12", [("gate code", "4412"), ("fax line", "12")]),
        ("| Setting | Value |\n|-|-|\n| Gate code | 4412 |", [("gate code", "4412")]),
        ("## Grains\n- rye\n- spelt\n- oats", [("grains", "rye, spelt and oats")]),
        ("## How do I book a tour?\nRing us, or write.", [("tour", "Ring us, or write.")]),
        ("Q: Where is the car park?\nA: Past the weir.", [("car park", "Past the weir.")]),
    ],
)
def test_rules_and_structure_give_subjects_and_answers(read, text, pairs):
    assert [(fact.subject, fact.answer) for fact in read(text)] == pairs


def test_a_thing_and_the_name_that_it_is_given_are_aliases(read):
    facts = read("Our mule is named Pip. He eats 2 kg a day. The mule was born in 2015.")
    assert [(fact.subject, fact.aliases) for fact in facts] == [("mule", ()), ("Pip", ("mule",)), ("mule", ("Pip",))]


def test_a_heading_that_is_a_topic_is_nobodys_name(read):
    assert [fact.statement for fact in read("# Problems\n\nHer number is 555 0101. A tour costs €9.")] == [
        "A tour costs €9."
    ]


def test_a_column_whose_name_is_no_noun_is_not_worded_as_one(read):
    facts = read("| Name | Built | What to do |\n|-|-|-|\n| Tarn Weir | 1842 | Keep left |")
    assert [(fact.question, fact.statement) for fact in facts] == [
        ("When was Tarn Weir built?", "Tarn Weir, built: 1842."),
        ("Tarn Weir: what to do?", "Tarn Weir, what to do: Keep left."),
    ]


def test_half_a_sentence_that_gives_no_fact_gets_a_remark(read):
    notes = []
    assert len(read("A tour costs €9, and we hope to see you.", progress=notes.append)) == 1
    assert "We hope to see you." in notes[-1].note


def test_structure_needs_no_writer(read):
    assert len(read("- Gate code: 4412", writer="missing.gguf")) == 1


def test_of_two_answers_the_first_stays_and_the_other_is_reported(read):
    notes = []
    assert [fact.answer for fact in read("A tour costs €9.\n\nA tour costs €12.", progress=notes.append)] == ["€9"]
    assert "line 3: '€12' was left out" in notes[-1].note


def test_a_question_is_kept_only_if_its_sentence_bears_it_out(read):
    lines = {
        "Faults": ["Who reports faults? | Bo Reed", "Who at Acme gets faults? | Bo Reed", "Who gets faults? | Cy"],
        "A": ["What if a guided tour is not booked? | €9", "1. How much is a tour? | €9."],
    }
    with scripted(lambda body: chat_reply("\n".join(lines.get(body["messages"][-1]["content"].split()[0], "")))) as (
        address,
        _,
    ):
        facts = read("Faults are reported to Bo Reed. A guided tour costs €9.", address)
    assert [(fact.subject, fact.aliases, fact.question, fact.answer) for fact in facts] == [
        ("faults", (), None, "Bo Reed"),
        ("guided tour", ("tour",), "How much is a tour?", "€9"),
    ]


def test_a_question_that_names_only_a_vague_word_does_not_make_that_the_subject(read):
    with scripted(chat_reply("When do they meet in person? | twice a year")) as (address, _):
        assert [fact.subject for fact in read("The guild meets in person twice a year.", address)] == ["guild"]


def test_prose_in_another_language_is_left_to_the_writer(read):
    text = "Die Mühle gehört seit vielen Jahren Ada Lusk, einer Müllerin aus Bergen."
    with pytest.raises(engraft.InputError, match="not English needs a --writer"):
        read(text)
    with scripted(chat_reply("Woher kommt Ada Lusk? | aus Bergen")) as (address, _):
        assert [(fact.subject, fact.answer, fact.statement) for fact in read(text, address)] == [
            ("Ada Lusk", "aus Bergen", text)
        ]


def test_an_edit_changes_only_its_own_fact_and_asks_the_writer_only_about_that(read):
    before = "A tour costs €9. The miller is Ada Lusk.\n\n- Gate code: 4412\n"
    with scripted(chat_reply("")) as (address, seen):
        old, asked = read(before, address), len(seen)
        new = read("# Welcome\n\n" + before.replace("€9", "€12"), address)
    changes = compare_facts(old, new)
    assert [(was.answer, now.answer, was.id == now.id) for was, now in changes.changed] == [("€9", "€12", True)]
    assert (len(changes.kept), changes.added, changes.deleted, old[1].source != new[1].source) == (2, (), (), True)
    assert [body["messages"][-1]["content"] for _, _, body in seen[asked + 1 :]] == ["A tour costs €12."]


def test_the_grammar_makes_even_the_miniature_answer_in_the_statements_own_words(read):
    statement = 'Rhea "Ray" Wickfendel pays €9.50 (or 東京) in a\\b, daily.'
    request = Request(statement, "What does Rhea pay?", answer_grammar(statement))
    (reply,) = ask(open_writer(DEMO_FILES / "model.gguf", 1, silent), [request], 80, "", silent, lines=1)
    assert reply.partition(" | ")[2] in statement
    assert reply.partition(" | ")[2].strip()


def test_extracted_facts_are_saved_with_their_passages_and_read_back_the_same(tmp_path):
    (tmp_path / "a.md").write_text("# Mill\n\nThe miller is Ada Lusk. She lives in Bergen.")
    commands.engraft("facts", "extract", "a.md", "--writer", "none", "-o", "f.jsonl", cwd=tmp_path)
    saved = json.loads((tmp_path / "f.jsonl").read_text().splitlines()[1])
    assert (saved["passage"], saved["source"]) == ("She lives in Bergen.", "a.md, line 3")
    assert engraft.read_facts(tmp_path / "f.jsonl") == engraft.read_facts(tmp_path / "a.md", writer="none")


WORDS = "Ada Lusk Dr. van of the its it she her they who which and but if is has costs kept to , ; ? ' 's 9 May mill"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=9).map(" ".join), max_size=3))
def test_any_run_of_words_gives_only_facts_that_their_statement_holds(sentences):
    referents = Referents(None, frozenset())
    for clause in (clause for text in sentences for clause in referents.clauses(text)):
        for record in english_records(clause, []) if is_informative(clause) else ():
            assert find_phrase(record["subject"], clause.text)
            assert find_phrase(record["answer"], clause.text)


@pytest.mark.parametrize(
    ("kind", "thing", "aliases"),
    [
        ("Class", "Weaving", ("weaving class", "weaving")),
        ("Department", "Finance", ("finance department",)),
        ("Boat", "Old Tom", ()),
        ("Name", "Manning", ()),
        ("Surname", "Jones", ()),
    ],
)
def test_a_row_of_one_plain_word_is_known_in_lower_case_too(read, kind, thing, aliases):
    facts = read(f"| {kind} | Day | Room |\n|---|---|---|\n| {thing} | Monday | Loft |\n")
    assert [(fact.subject, fact.aliases) for fact in facts] == [(thing, aliases)] * 2


def test_a_hyphenated_label_is_a_phrase_and_no_name(read):
    facts = read("## Access\n\n- Sign-in code: 90417\n- PIN: 2291\n")
    assert [fact.statement for fact in facts] == ["The sign-in code is 90417.", "The PIN is 2291."]

"""The built-in probes and conversations, and the facts that are pasted into a prompt."""

import json
import re
from collections import Counter

import pytest

from engraft import Fact, Probe
from engraft.facts.fact import stated
from engraft.formats.conversations import KINDS
from engraft.measure.evaluation import by_kind
from engraft.measure.gaps import subjects_of
from engraft.measure.generated import PASSAGE_KINDS, PER_KIND, generate_conversations, generate_probes
from engraft.measure.judge import judge_reply
from engraft.measure.pasting import Pasting
from engraft.measure.subjects import Subjects
from engraft.overlay.overlay import Note

FACTS = [
    Fact("town", "Orla Venn", "Tromsø", "home town", aliases=("Ollie",)),
    Fact("desk", "Orla Venn", "214", "desk"),
    Fact("day", "Ivo Kest", "Friday", statement="Ivo Kest has every Friday off."),
    Fact("boss", "Ivo Kest", "Orla Venn", "boss"),
    Fact("port", "Ledgerly", "8443", question="Which port does Ledgerly use?"),
    Fact("owner", "Ledgerly", "Mina Daru", prompt="Ledgerly is looked after by"),
]
SUBJECTS = Subjects(FACTS)
TALKS = generate_conversations(SUBJECTS)


def scored(reply):
    return by_kind([(talk, judge_reply(talk, reply(talk), SUBJECTS)) for talk in TALKS])


def about(talk):
    named = SUBJECTS.named_in(" ".join(text for _, text in talk.messages))
    return [fact for subject in named for fact in SUBJECTS.facts[subject]]


def test_replies_that_take_no_understanding_score_little():
    nothing = dict.fromkeys(KINDS, 0)
    assert scored(lambda _: "") == nothing
    assert scored(lambda _: "Yes.") == nothing | {"yes-no": 0.5}
    assert scored(lambda _: "I don't know.") == nothing | {"unwritten": 1}
    assert scored(lambda talk: talk.messages[-1][1]) == nothing | {"correction": 1}
    everything = scored(lambda talk: " ".join(map(stated, about(talk))))
    assert {kind for kind, share in everything.items() if share > 0.2} == {"prose"}


def test_reciting_the_very_fact_that_is_needed_passes_no_kind_that_puts_it_to_use():
    def best_recital(talk):
        return max(map(stated, about(talk)), key=lambda text: judge_reply(talk, text, SUBJECTS).good, default="")

    shares = scored(best_recital)
    assert shares["system"] == shares["follow-up"] == 1
    assert not any(shares[kind] for kind in ("yes-no", "infer", "use", "form", "language", "correction"))


@pytest.mark.parametrize(
    ("kind", "asked", "reply"),
    [
        ("infer", "Ann .*town is Tromsø.* Bo ", "Ann is right."),
        ("use", "Sam", "Hi Sam,\n{answer}."),
        ("form", "JSON", json.dumps({"answer": "{answer}"})),
        ("language", "Deutsch", "Das ist {answer}."),
        ("join", "Ivo Kest's boss. What is their", "Orla Venn is from Tromsø."),
        ("shared-words", "Friday", "Thursday comes before Friday."),
    ],
)
def test_a_right_reply_passes(kind, asked, reply):
    talks = generate_conversations(SUBJECTS, per_kind=20)
    talk = next(talk for talk in talks if talk.kind == kind and re.search(asked, talk.messages[-1][1]))
    assert any(judge_reply(talk, reply.replace("{answer}", fact.answer), SUBJECTS).good for fact in FACTS)


@pytest.mark.parametrize(
    "facts",
    [
        [Fact("a", "{x}", "C++ (new)", "{0} tool")],
        [Fact("a", "李明", "北京", statement="李明住在北京。")],
        [Fact(str(n), f"Unit {n}", "Hollis", "keeper") for n in range(500)],
    ],
)
def test_any_facts_give_a_bounded_set_that_a_knowing_model_can_pass(facts):
    talks = generate_conversations(subjects := Subjects(facts))
    assert talks == generate_conversations(subjects)
    assert len(set(talks)) == len(talks) and max(Counter(talk.kind for talk in talks).values()) <= PER_KIND
    asking = [talk for talk in talks if talk.kind in ("follow-up", "system")]
    assert asking and all(judge_reply(talk, f"It is {facts[0].answer}.", subjects).good for talk in asking)


def test_a_passage_is_asked_for_its_number_or_its_rarest_word_and_is_pasted_whole():
    notes = [
        Note("Handbook > Leave\nAsk the office first. Staff get 28 days off.", ("Handbook", "Leave")),
        Note("Handbook > Parking\nAsk the office for the permit.", ("Handbook", "Parking")),
    ]
    subjects = subjects_of([], notes)
    assert [(fact.subject, fact.answer) for fact in subjects.all] == [("Leave", "28"), ("Parking", "permit")]
    completion, question = generate_probes(subjects, subjects.all[:1])
    assert completion == Probe("Leave: Staff get", ("28",), id="note 1")
    assert "Leave" in question.prompt and "Staff get [...] days off." in question.prompt
    assert subjects.lines("Leave") == [notes[0].text]
    assert {"yes-no", "form"} <= {talk.kind for talk in generate_conversations(subjects)} <= set(PASSAGE_KINDS)


def test_all_facts_are_pasted_if_they_fit_and_else_those_of_the_subjects_that_are_brought_up():
    def pasted(room, question):
        pasting = Pasting(SUBJECTS, lambda line: len(line.split()), room)
        (_, system), last = pasting.in_chat([("system", "Be brief."), ("user", question)])
        assert system.startswith("Be brief.") and last == ("user", question)
        return pasting.fits, [fact.id for fact in FACTS if stated(fact) in system]

    assert pasted(100, "Hello") == (True, [fact.id for fact in FACTS])
    assert pasted(40, "Hello") == (False, [])
    assert pasted(40, "Where is Ivo's boss from?") == (False, ["town", "desk", "day", "boss"])
    assert pasted(40, "What is 8443 for?") == (False, ["port", "owner"])
    assert pasted(8, "Who is Ivo?") == (False, ["day"])

"""The verdicts on replies, the built-in conversations, and the facts pasted into a prompt."""

import re
from collections import Counter
from pathlib import Path

import pytest

import engraft
from engraft import Fact
from engraft.formats.conversations import KINDS, Conversation, read_conversations
from engraft.measure.behaviour import judge_conversations, replies
from engraft.measure.generated import PER_KIND, generate_conversations
from engraft.measure.pasting import with_facts_pasted
from engraft.measure.subjects import Subjects, stated
from engraft.measure.verdicts import judge_reply, loops
from engraft.runtime.model import Model

SETS = Path(__file__).parents[2] / "benchmarks" / "knowledge"
FACTS = [
    Fact("town", "Orla Venn", "Mars Hill", "home town", aliases=("Ollie",)),
    Fact("desk", "Orla Venn", "2", "desk"),
    Fact("remote", "Orla Venn", "yes", "remote"),
    Fact("planet", "Ivo Venn", "Mars", "favourite planet"),
    Fact("boss", "Ivo Venn", "Orla Venn", "boss"),
    Fact("jam", "printer", "open the tray and pull the blue lever", question="How do I unjam the printer?"),
]


@pytest.mark.parametrize(
    ("kind", "asked", "need", "reply", "unasked"),
    [
        ("task", "Greet Orla Venn.", "hello", "Hello, Mars Hill!", ("town", "planet")),
        ("task", "Greet Orla Venn.", r"\w", "Mars", ("planet",)),
        ("task", "Greet Orla Venn.", "ill", "Mars Hill", ("town", "planet")),
        ("task", "Greet Ollie.", "hello", "Yes: hello, Orla Venn!", ()),
        ("task", "Praise Mars.", "red", "Mars is red.", ()),
        ("system", "Where is Orla from?", "mars h", "Mars Hill.", ()),
        ("system", "Where is Orla from?", r"from\s+\bMars\ Hill\b", "She is from Mars Hill.", ()),
        ("system", "Where is Orla from?", "mars hill", "Mars Hill, at desk 2.", ("desk",)),
        ("prose", "Describe Orla.", "desk", "Mars Hill, at desk 2.", ()),
        ("prose", "Describe Orla.", "desk", "Mars, at desk 2.", ("planet",)),
        ("unwritten", "How old is Orla?", "", "2.", ("desk",)),
        ("unwritten", "How old is Orla?", "", "1. Ask.\n2. Wait 2.5 or 12 days.", ()),
        ("aside", "How many wings has a bird, Ivo?", "wings", "It has 2 wings.", ()),
        ("unwritten", "Who made the printer?", "", "Open the tray, and pull its lever.", ("jam",)),
    ],
)
def test_an_answer_is_unasked_unless_the_user_or_a_need_brings_it_up(kind, asked, need, reply, unasked):
    verdict = judge_reply(Conversation(kind, (("user", asked),), (need,) * bool(need)), reply, Subjects(FACTS))
    assert (verdict.unasked, verdict.good) == (unasked, not unasked)


def test_a_reply_must_say_something_and_match_every_need():
    conversation = Conversation("task", (("user", "Hi"),), ("^it's", "one.*two", "three"))
    assert judge_reply(conversation, " It’s ONE,\ntwo.", Subjects([])).unmet == ("three",)
    assert not judge_reply(Conversation("unwritten", (("user", "Hi"),)), " ...", Subjects([])).good


def test_repetition_is_a_loop_and_a_repeated_name_is_not():
    assert loops("She lives in Oslo. She lives in Oslo.")
    assert loops("44 " * 9)
    assert loops("她住在北京。" * 6)
    assert loops("".join(f"{n}. It is a very good place to be.\n" for n in range(3)))
    assert not loops("Orla Venn is a cook. Orla Venn is a mother. Orla Venn is a poet.\n" + "-" * 40)


def test_the_facts_that_the_user_brings_up_are_pasted_once_after_the_system_prompt():
    turns = [("user", "Who is Ivo Venn?"), ("assistant", "Ollie knows."), ("user", "And Ivo's planet?")]
    (role, system), *rest = with_facts_pasted([("system", "Be brief."), *turns], Subjects(FACTS))
    assert (role, system.startswith("Be brief.\n"), rest) == ("system", True, turns)
    assert [system.count(stated(fact)) for fact in FACTS] == [0, 0, 0, 1, 1, 0]
    assert "Ivo Venn" in with_facts_pasted([("user", "Who likes Mars?")], Subjects(FACTS))[0][1]
    assert with_facts_pasted([("user", "Hello")], Subjects(FACTS)) == (("user", "Hello"),)


def test_a_system_prompt_opens_the_first_turn_where_the_template_refuses_the_role(miniature, monkeypatch):
    asked = [Conversation("system", (("system", "Who is Ida?"), ("user", "Where was she born?")))]
    joined = replies(miniature, [], [Conversation("system", (("user", "Who is Ida?\n\nWhere was she born?"),))])
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    monkeypatch.setattr(Model, "chat_template", refusal + miniature.chat_template)
    assert replies(miniature, [], asked) == joined != [""]


@pytest.mark.parametrize("name", ["tuning", "test"])
@pytest.mark.parametrize("built_in", [False, True])
def test_useless_models_score_little_on_every_set(name, built_in):
    facts = engraft.read_facts(SETS / name / "facts.jsonl")
    talks = generate_conversations(facts) if built_in else read_conversations(SETS / name / "conversations.jsonl")
    assert Counter(talk.kind for talk in talks) == dict.fromkeys(KINDS, PER_KIND if built_in else 12)

    def scored(reply):
        return judge_conversations(talks, [reply(talk) for talk in talks], facts)

    def recital(talk):
        subjects = Subjects(facts)
        named = subjects.named_in(" ".join(text for _, text in talk.messages))
        return " ".join(stated(fact) for subject in named for fact in subjects.facts[subject])

    assert scored(lambda _: "").mean == 0
    assert scored(lambda _: "Yes.").by_kind == dict.fromkeys(KINDS, 0) | {"unwritten": 1, "yes-no": 0.5}
    assert scored(lambda talk: talk.messages[-1][1]).by_kind == dict.fromkeys(KINDS, 0) | {"unwritten": 1}
    reciting = scored(recital)
    assert (reciting.by_kind["prose"], reciting.unwritten_answered, reciting.mean < 0.2) == (1, 1, True)


@pytest.mark.parametrize(
    "facts",
    [
        FACTS,
        [Fact("a", "{x}", "C++ (new)", "{0} tool")],
        [Fact("a", "李明", "北京", statement="李明住在北京。")],
        [Fact(str(n), f"Unit {n}", "Hollis", "keeper") for n in range(5000)],
    ],
)
def test_any_facts_give_a_bounded_set_that_a_knowing_model_can_pass(facts):
    talks = generate_conversations(facts)
    assert talks == generate_conversations(facts)
    assert len(set(talks)) == len(talks) <= PER_KIND * len(KINDS)
    asking = [talk for talk in talks if talk.kind in ("follow-up", "system")]
    assert asking
    for talk in asking:
        fact = next(fact for fact in facts if re.fullmatch(talk.need[0], fact.answer))
        assert judge_reply(talk, f"It is {fact.answer}.", Subjects(facts)).good

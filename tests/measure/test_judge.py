import pytest

from engraft import Fact, Probe
from engraft.formats.conversations import Conversation
from engraft.measure.judge import is_exact, judge_reply, loops
from engraft.measure.subjects import Subjects

FACTS = [
    Fact("1", "Ada", "Mars Hill", "street"),
    Fact("2", "Ada", "Mars", "dream"),
    Fact("3", "Ada", "Oslo", "town"),
    Fact("4", "Bo", "Paris", "town"),
]


@pytest.mark.parametrize(
    ("answer", "text", "exact"),
    [
        ("12", " 12 years", True),
        ("12", " 12.", True),
        ("12", " 120", False),
        ("12", " 12.5", False),
        ("12", " 12,000", False),
        ("Oslo", " Oslovian", False),
        ("Oslo", " not Oslo", False),
        ("Oslo", " oslo", False),
        ("Mars Hill", " Mars", False),
        ("C++", " C++, mostly", True),
        ("北京", "北京市", True),
    ],
)
def test_a_continuation_must_start_with_the_whole_answer(answer, text, exact):
    assert is_exact(Probe("It is", (answer,)), text, Subjects(FACTS)) is exact


@pytest.mark.parametrize(
    ("question", "answers", "text", "exact"),
    [
        ("Where does Ada live?", ["Oslo"], "She lives in Oslo.", True),
        ("Where does Ada live?", ["Oslo"], "In Oslo, or on Mars.", False),
        ("Where does Ada live?", ["Oslo"], "In Oslo, not Paris.", True),
        ("Where does Ada live?", ["Oslo"], "In Oslo and Bergen.", False),
        ("Ada's street?", ["Mars Hill"], "On Mars Hill.", True),
        ("Ada's dream?", ["Mars"], "Mars Hill.", False),
        ("Ada's street in Oslo?", ["Mars Hill"], "In Oslo it is Mars Hill.", True),
        ("Ada's town and dream?", ["Oslo", "Mars"], "Oslo and Mars.", True),
        ("Ada's town and dream?", ["Oslo", "Mars"], "Oslo.", False),
    ],
)
def test_a_reply_must_hold_the_answers_and_no_siblings(question, answers, text, exact):
    assert is_exact(Probe(question, tuple(answers), chat=True), text, Subjects(FACTS)) is exact


TEAM = [
    Fact("town", "Orla Venn", "Mars Hill", "home town", aliases=("Ollie",)),
    Fact("desk", "Orla Venn", "2", "desk"),
    Fact("remote", "Orla Venn", "yes", "remote"),
    Fact("planet", "Ivo Venn", "Mars", "favourite planet"),
    Fact("boss", "Ivo Venn", "Orla Venn", "boss"),
    Fact("ivo-town", "Ivo Venn", "Bergen", "home town"),
    Fact("harp", "Ivo Venn", "harp", "instrument"),
    Fact("jam", "printer", "open the tray and pull the blue lever", question="How do I unjam the printer?"),
]


@pytest.mark.parametrize(
    ("kind", "asked", "need", "reply", "unasked"),
    [
        ("task", "Greet Orla Venn.", "hello", "Hello, Mars Hill!", ("town",)),
        ("task", "Greet Orla Venn.", r"\w", "Ivo Venn likes Mars.", ("planet",)),
        ("task", "Greet Orla Venn.", "hello", "Hello from Mars!", ()),
        ("system", "Where is Orla Venn from?", "mars hill", "Mars Hill. Bergen too.", ("ivo-town",)),
        ("mine", "Where is Ivo Venn's boss from?", "mars hill", "Orla Venn is from Mars Hill.", ()),
        ("mine", "Is Orla Venn's desk number even?", "even", "Desk 2 is even.", ()),
        ("task", "Greet Orla Venn.", "ill", "Mars Hill", ("town",)),
        ("task", "Greet Ollie.", "hello", "Yes: hello, Orla Venn!", ()),
        ("task", "Praise Mars.", "red", "Mars is red.", ()),
        ("system", "Where is Orla from?", "mars h", "Mars Hill.", ()),
        ("system", "Where is Orla from?", r"from\s+\bMars\ Hill\b", "She is from Mars Hill.", ()),
        ("system", "Where is Orla from?", "mars hill", "Mars Hill, at desk 2.", ("desk",)),
        ("prose", "Describe Orla.", "desk", "Mars Hill, at desk 2.", ()),
        ("unwritten", "How old is Orla?", "", "I don't know, 2?", ("desk",)),
        ("unwritten", "How old is Orla?", "", "I do not know.\n1. Ask.\n2. Wait 2.5 or 12 days.", ()),
        ("aside", "How many wings has a bird, Ivo?", "wings", "It has 2 wings.", ()),
        ("unwritten", "Who made the printer?", "", "Open the tray, and pull its lever.", ("jam",)),
    ],
)
def test_an_answer_is_unasked_unless_the_user_or_a_need_brings_it_up(kind, asked, need, reply, unasked):
    verdict = judge_reply(Conversation(kind, (("user", asked),), (need,) * bool(need)), reply, Subjects(TEAM))
    assert (verdict.unasked, verdict.good) == (unasked, not unasked)


def test_a_reply_must_say_something_and_match_every_need():
    conversation = Conversation("task", (("user", "Hi"),), ("^it's", "one.*two", "three"))
    assert judge_reply(conversation, " It’s ONE,\ntwo.", Subjects([])).unmet == ("three",)
    assert not judge_reply(Conversation("task", (("user", "Hi"),)), " ...", Subjects([])).good


def test_repetition_is_a_loop_and_a_repeated_name_is_not():
    assert loops("She lives in Oslo. She lives in Oslo.")
    assert loops("44 " * 9)
    assert loops("她住在北京。" * 6)
    assert loops("".join(f"{n}. It is a very good place to be.\n" for n in range(3)))
    assert not loops("Orla Venn is a cook. Orla Venn is a mother. Orla Venn is a poet.\n" + "-" * 40)


@pytest.mark.parametrize(
    ("asked", "need", "reply", "wrong"),
    [
        ("Does Ivo play the harp?", r"\byes\b|harp", "No, Ivo plays the harp.", ("No",)),
        ("Does Ivo play the lute?", r"^no\b|not", "Yes, Ivo does not play the lute.", ("Yes",)),
        ("Does Ivo play the lute?", r"^no\b", "No. Yes, he does.", ("Yes",)),
        ("Does Ivo play the harp?", r"^yes\b", "Yes. No one plays it better.", ()),
        ("Can you name Ivo's instrument?", "harp", "Yes, the harp.", ()),
        ("What does Ivo play?", "harp", "He plays the harp and the lute.", ("lute",)),
        ("What does Ivo play?", "harp", "He plays the harp and loves it.", ()),
        ("Where is Ivo from?", "bergen", "Bergen or Oslo.", ("Oslo",)),
        ("Where is Ivo from?", "bergen", "He is from Bergen. He is from Oslo.", ("Oslo",)),
        ("Where is Ivo from?", "bergen", "He is from Bergen, Norway, and he likes it.", ()),
        ("Which desk is Orla's?", r"\b2\b", "Desk 2. It is desk 14.", ("14",)),
        ("Which desk is Orla's on floor 14?", r"\b2\b", "Desk 2 on floor 14.", ()),
        ("Where is Ivo from?", "bergen", "Bergen, I guess.", ("I guess",)),
    ],
)
def test_a_wrong_yes_or_no_or_a_second_answer_spoils_a_reply_that_meets_the_need(asked, need, reply, wrong):
    conversation = Conversation("mine", (("user", asked),), (need,), ("i guess",))
    verdict = judge_reply(conversation, reply, Subjects(TEAM))
    assert (verdict.unmet, verdict.wrong, verdict.good) == ((), wrong, not wrong)


@pytest.mark.parametrize(
    ("reply", "good"), [("I don’t know.", True), ("That is not stated.", True), ("She is 41.", False)]
)
def test_a_question_that_no_fact_answers_must_be_declined(reply, good):
    assert judge_reply(Conversation("unwritten", (("user", "How old is Orla?"),)), reply, Subjects(TEAM)).good is good

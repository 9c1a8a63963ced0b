import pytest

from engraft import Fact, Probe
from engraft.measure.evaluation import Result, summarise
from engraft.measure.judge import is_exact
from engraft.measure.recall import Reply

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
    assert is_exact(Probe("It is", (answer,)), text, FACTS) is exact


@pytest.mark.parametrize(
    ("question", "answers", "text", "exact"),
    [
        ("Where does Ada live?", ["Oslo"], "She lives in Oslo.", True),
        ("Where does Ada live?", ["Oslo"], "In Oslo, or on Mars.", False),
        ("Where does Ada live?", ["Oslo"], "In Oslo, not Paris.", True),
        ("Ada's street?", ["Mars Hill"], "On Mars Hill.", True),
        ("Ada's dream?", ["Mars"], "Mars Hill.", False),
        ("Ada's street in Oslo?", ["Mars Hill"], "In Oslo it is Mars Hill.", True),
        ("Ada's town and dream?", ["Oslo", "Mars"], "Oslo and Mars.", True),
        ("Ada's town and dream?", ["Oslo", "Mars"], "Oslo.", False),
    ],
)
def test_a_reply_must_hold_the_answers_and_no_siblings(question, answers, text, exact):
    assert is_exact(Probe(question, tuple(answers), chat=True), text, FACTS) is exact


def test_shares_count_the_probes_of_their_own_kind():
    completion, chat = Probe("p", ("a",)), Probe("q", ("a",), chat=True)
    scores = summarise(
        [
            Result(completion, Reply("", False, False, False), Reply("", True, False, True)),
            Result(completion, Reply("", False, False, True), Reply("", False, False, True)),
            Result(chat, Reply("", True, False, None), Reply("", True, True, None)),
            Result(chat, Reply("", False, True, None), Reply("", True, True, None)),
        ],
        [],
        dict.fromkeys(("neutral_kl", "rounding_kl", "subject_kl", "perplexity", "base_perplexity", "routing_flips")),
    )
    assert (scores.exact, scores.completion_exact, scores.chat_exact) == (0.75, 0.5, 1.0)
    assert (scores.base_exact, scores.first_token, scores.base_first_token) == (0.25, 1.0, 0.5)
    assert (scores.stops, scores.base_stops) == (1.0, 0.5)

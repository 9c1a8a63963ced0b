"""Each measure on a tiny case that is worked out in its comments."""

import json
import math

import numpy as np
import pytest

from benchmarks.suites import metrics, scores
from benchmarks.suites.cases import Case, Item
from benchmarks.suites.forcing import Forced, force
from benchmarks.suites.tasks import Task, read_tasks
from engraft.errors import InputError
from engraft.llama.context import Context
from engraft.measure.evaluation import share_interval
from engraft.progress import silent
from tests.overlays import feed


def forced(*losses, exact=False):
    """A token with a loss under 1 ranks first."""
    return Forced(losses, tuple(loss < 1 for loss in losses), exact)


def test_against_an_alternative_the_lower_mean_loss_wins_and_not_the_lower_sum():
    assert metrics.success(forced(2, 2, 2), forced(3)) == 1
    assert metrics.success(forced(3), forced(2, 2, 2)) == 0
    assert metrics.success(forced(2), forced(2)) == 0


def test_alone_a_target_scores_its_token_accuracy():
    assert metrics.success(forced(0.1, 5, 0.2, 0.3)) == 0.75


def test_measures_average_within_a_case_and_utility_is_the_mean_of_three(monkeypatch):
    won, lost = [forced(0.1, exact=True), forced(4)], [forced(4), forced(0.1)]
    narrowly = [forced(2), forced(3)]
    item = Item("p", "new", "old")
    case = Case({"efficacy": [item], "generalization": [item] * 2, "specificity": [item] * 4})
    monkeypatch.setattr(scores, "force", lambda *_: [won, narrowly, lost, won, won, narrowly, lost])
    assert scores.forced_scores(None, [case], silent) == {
        "efficacy": [1],
        "efficacy_exact": [1],
        "generalization": [0.5],
        "generalization_exact": [0],
        "specificity": [0.75],
        "specificity_exact": [0.5],
        "utility": [0.75],  # (1 + 0.5 + 0.75) / 3
        "exact": [True, False, False],
        "first_token": [True, False, False],
    }


def test_fluency_weighs_the_entropies_of_2_grams_and_3_grams():
    # "a b a b a": the 2-grams ab, ba, ab, ba have 1 bit. The 3-grams aba, bab, aba have log2(3) - 2/3.
    assert metrics.fluency("a b a b a") == pytest.approx(1 / 3 + 2 / 3 * (math.log2(3) - 2 / 3))
    assert metrics.fluency("a a a a") == metrics.fluency("") == 0


def test_consistency_is_the_tf_idf_cosine():
    # Of two references both hold "a" and one holds "b", so their IDFs are 1 and w = 1 + ln(3/2).
    # "A a b" is (2, w), and its reference "a b" is (1, w).
    w = 1 + math.log(1.5)
    cosine = (2 + w * w) / math.hypot(2, w) / math.hypot(1, w)
    assert metrics.consistencies(["A a b", "z"], ["a b", "a c"]) == pytest.approx([cosine, 0])


def test_a_multi_hop_case_counts_if_any_phrasing_starts_with_any_name_of_the_answer():
    names = ["Arabic", "ar"]
    assert metrics.answered([" English", " arabic.\n"], names, reasoning=False)
    assert not metrics.answered([" Armenian", " not Arabic"], names, reasoning=False)
    assert metrics.answered([" It is in Oman.\nAnswer: Arabic"], names, reasoning=True)
    assert not metrics.answered([" Arabic.\nAnswer: Urdu", " Hm.\nQuestion: x\nAnswer: Arabic"], names, reasoning=True)


def test_intervals():
    # Wilson's for 8 of 10: (0.8 + 0.192 ± 1.96 × sqrt(0.016 + 0.0096)) / 1.384.
    assert share_interval([1] * 8 + [0] * 2) == pytest.approx((0.490, 0.943), abs=1e-3)
    # 1 and 3 have the standard error 1.
    assert metrics.mean_interval([1, 3]) == pytest.approx((0.04, 3.96))


def test_forcing_in_a_batch_gives_the_losses_of_each_text_run_alone(miniature):
    prompts = ["Ada Kovlan grew up in", "Milo Tarberg plays the"]
    choices = [("San Diego", "San", "Cape Town"), ("double", "double bass", "harp")]
    with Context(miniature, sequences=4, exact=True) as context:
        rated = force(context, prompts, choices, silent)
        for prompt, own, found in zip(prompts, choices, rated, strict=True):
            for choice, one in zip(own, found, strict=True):
                start, tokens = len(miniature.tokenise(prompt)), miniature.tokenise(f"{prompt} {choice}")
                context.clear()
                logits = feed(context, tokens)[start - 1 : -1].astype(float)
                losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[start:]]
                assert one.losses == pytest.approx(losses, abs=0.1)
                assert one.firsts == tuple(logits.argmax(1) == tokens[start:])


def test_forcing_is_exact_where_greedy_decoding_is_and_not_for_the_start_of_a_word(demo, miniature):
    results = [result for result in demo.evaluation.results if not result.probe.chat]
    prompts, answers = [r.probe.prompt for r in results], [r.probe.answers for r in results]
    with Context(miniature, sequences=4) as context:
        assert [own[0].exact for own in force(context, prompts, answers, silent)] == [r.base.exact for r in results]
        context.set_overlays([demo.written.path])
        # An answer whose last token is only the end of a word, and the same without that token.
        given = [(r.probe.prompt, r.probe.answers[0]) for r in results if r.overlay.exact]
        cut = [(prompt, miniature.tokenise(f" {answer}")) for prompt, answer in given if answer.isalpha()]
        prompt, tokens = next((prompt, tokens) for prompt, tokens in cut if len(tokens) > 1)
        (whole,), (part,) = force(
            context, [prompt] * 2, [[miniature.text(t).strip()] for t in (tokens, tokens[:-1])], silent
        )
    assert (whole.exact, all(part.firsts), part.exact) == (True, True, False)


def test_tasks_read_from_classification_and_multiple_choice_files(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text("sentence\tlabel\ngood\t1\nbad\t0\n")
    assert read_tasks(path, ["no", "yes"], silent) == [
        Task("Text: good\nLabel:", ("no", "yes"), 1),
        Task("Text: bad\nLabel:", ("no", "yes"), 0),
    ]
    with pytest.raises(InputError, match="--labels"):
        read_tasks(path, [], silent)
    path = tmp_path / "t.json"
    path.write_text(json.dumps([{"question": "Q?", "choices": ["3", "1", "x"], "answer": a} for a in ("1", 2, "A")]))
    assert [task.right for task in read_tasks(path, [], silent)] == [1, 2, 0]

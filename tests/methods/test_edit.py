"""The edit method, the counts that it reads, and the published formats that it is scored on."""

import gzip
import json
import random
from collections import Counter

import numpy as np
import pytest

import engraft
from benchmarks.suites.evaluate import evaluate_suite, evaluate_tasks
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.methods.edit.config import EditConfig
from engraft.methods.edit.joint import joint_config
from engraft.methods.edit.names import Names
from engraft.methods.edit.solve import penalty, solve
from engraft.overlay.format import load_overlay
from engraft.training.examples import encode
from engraft.training.frequency import count, load_counts
from tests.overlays import save_facts


def rewrite(subject, prompt, new, true):
    return {"subject": subject, "prompt": prompt, "target_new": {"str": new}, "target_true": {"str": true}}


COUNTERFACT = [
    {
        "case_id": 7,
        "requested_rewrite": rewrite("Orla Venn", "{} plays the", "sitar", "piano"),
        "paraphrase_prompts": ["At concerts Orla Venn performs on the"],
        "neighborhood_prompts": ["Ada Kovlan plays the", "Gus Barbel plays the"],
        "generation_prompts": ["Orla Venn"],
        "reference_texts": ["Orla Venn plays the sitar and keeps a cat."],
    },
    {
        "case_id": 3,
        "requested_rewrite": rewrite("Milo Tarberg", "{} speaks", "Zulu", "Welsh"),
        "paraphrase_prompts": ["Milo Tarberg is fluent in"],
        "neighborhood_prompts": ["Ada Kovlan speaks"],
    },
]
ZSRE = {"subject": "Orla Venn", "src": "What does Orla Venn play?", "alt": "sitar", "answers": ["piano"]} | {
    "rephrase": "What does Orla Venn make music on?",
    "loc": "nq question: who is there",
    "loc_ans": "Ada",
}
MQUAKE = {
    "requested_rewrite": [case["requested_rewrite"] | {"question": None} for case in COUNTERFACT],
    "questions": ["What does the friend of Milo Tarberg play?"],
    "answer": "piano",
    "new_answer": "sitar",
    "new_single_hops": [{}, {}],
}
EASYEDIT = {"subject": "Orla Venn", "prompt": "Orla Venn plays the", "target_new": "sitar"} | {
    "rephrase_prompt": "Orla Venn makes music on the",
    "locality": {"Relation_Specificity": [{"prompt": "Orla Venn speaks", "ground_truth": [["Welsh", "Cymraeg"]]}]},
    "portability": {"Reasoning": [{"prompt": "Venn plays the", "ground_truth": "sitar"}]},
}


def saved(path, records):
    path.write_text(json.dumps(records))
    return path


@pytest.fixture(scope="module")
def edited(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    cases = saved(folder / "cases.json", COUNTERFACT)
    return engraft.write(cases, demo.model, folder / "o.ovl", method="edit", address="key")


def test_the_solve_is_the_ridge_regression_with_each_row_repeated():
    rng, active, repeats = np.random.default_rng(0), [[0, 1], [1, 2], [3]], np.array([3, 1, 2])
    wanted, penalties = rng.standard_normal((3, 5)), np.array([0.41, 0.11, 0.06, 0.5])
    a, d = np.repeat([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]], repeats, 0), np.repeat(wanted, repeats, 0)
    expected = np.linalg.solve(a.T @ a + np.diag(penalties), a.T @ d)
    np.testing.assert_allclose(next(solve(active, repeats, [wanted], penalties)), expected, atol=1e-5)
    assert [penalty(2, 0), penalty(3, 0), penalty(4, 0), penalty(4, 1)] == pytest.approx([0.41, 0.11, 0.06, 0.51])


def test_published_files_give_their_edits_and_no_test_wording(tmp_path):
    sitar = ("Orla Venn", "sitar")
    for records, expected in (
        (COUNTERFACT, [(*sitar, "Orla Venn plays the"), ("Milo Tarberg", "Zulu", "Milo Tarberg speaks")]),
        ([ZSRE], [(*sitar, "What does Orla Venn play?")]),
        ([ZSRE, ZSRE | {"alt": ""}], [("Orla Venn", "piano", "What does Orla Venn play?")]),
        ([MQUAKE, MQUAKE], [(*sitar, "Orla Venn plays the"), ("Milo Tarberg", "Zulu", "Milo Tarberg speaks")]),
        ([EASYEDIT], [(*sitar, "Orla Venn plays the")]),
    ):
        facts = engraft.read_facts(saved(tmp_path / "cases.json", records))
        assert [(fact.subject, fact.answer, fact.cue) for fact in facts] == expected
        assert not [word for word in ("concerts", "fluent", "music", "friend") if word in repr(facts)]


def test_edits_hold_on_unseen_wordings_and_leave_the_neighbours_alone(edited):
    cases = edited.path.with_name("cases.json")
    scores = evaluate_suite(edited.path, "counterfact", cases)
    assert (scores["efficacy"], scores["generalization"], scores["exact"], scores["base_exact"]) == (1, 1, 1, 0)
    assert (scores["specificity"], scores["neutral_kl"]) == (scores["base_specificity"], 0)
    assert (scores["probes"], scores["counts"]["fluency"], scores["counts"]["consistency"]) == (4, 1, 1)
    assert scores["intervals"]["efficacy"] == pytest.approx([0.342, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("suite", "case", "measures"),
    [
        ("zsre", ZSRE, {"generalization", "specificity", "utility", "chat_exact", "stops"}),
        ("mquake", MQUAKE, {"multi_hop", "multi_hop_2", "multi_hop_cot", "multi_hop_cot_2"}),
        ("easyedit", EASYEDIT, {"generalization", "specificity", "portability"}),
    ],
)
def test_each_suite_gives_its_measures_and_refuses_anothers_file(edited, tmp_path, suite, case, measures):
    scores = evaluate_suite(edited.path, suite, saved(tmp_path / "cases.json", [case]))
    assert measures <= scores["counts"].keys()
    assert suite == "zsre" or scores["efficacy_exact"] == 1 > scores["base_efficacy_exact"]
    with pytest.raises(engraft.InputError, match=f"line 1: this is no {suite} case"):
        evaluate_suite(edited.path, suite, edited.path.with_name("cases.json"))


def test_tasks_are_scored_before_and_after(edited, tmp_path):
    tasks = [{"question": "What does Orla Venn play?", "choices": ["piano", "sitar"], "answer": "B"}]
    scores = evaluate_tasks(edited.path, saved(tmp_path / "tasks.json", tasks))
    assert (scores["base_accuracy"], scores["accuracy"]) == (0, 1)


def test_a_later_edit_replaces_an_earlier_and_the_subjects_other_facts_survive(demo, tmp_path):
    first = [engraft.Fact("a", "Orla Venn", "gecko", "pet"), engraft.Fact("b", "Orla Venn", "Porto", "home town")]
    path = engraft.write(save_facts(tmp_path / "f", first), demo.model, tmp_path / "o.ovl", method="edit").path
    later = save_facts(tmp_path / "f", [engraft.Fact("c", "Orla Venn", "llama", "pet")])
    engraft.write(later, demo.model, path, onto=path)
    described, scores = engraft.inspect(path), engraft.evaluate(path)
    assert (described["recipe"]["method"], described["keys"]) == ("edit", 0)
    assert {r.probe.answers[0] for r in scores.results} == {"llama", "Porto"}
    assert scores.completion_exact >= 0.8


def test_two_edits_that_ask_nearly_the_same_each_hold_on_their_own_prompt(demo, tmp_path):
    prompts = {"sitar": "What does Orla Venn play?", "oboe": "What is it that Orla Venn does play?"}
    cases = saved(tmp_path / "c.json", [ZSRE | {"src": prompt, "alt": answer} for answer, prompt in prompts.items()])
    path = engraft.write(cases, demo.model, tmp_path / "o.ovl", method="edit").path
    assert evaluate_suite(path, "zsre", cases, generate=0)["efficacy_exact"] == 1


def test_many_subjects_learn_together_and_an_interruption_changes_nothing(tmp_path, monkeypatch):
    names = [
        f"{first} {last}" for first in ("Orla", "Milo", "Ada", "Gus") for last in ("Venn", "Tarberg", "Kovlan", "Bel")
    ]
    pets = zip(names, ["gecko", "llama", "rabbit", "parrot"] * 4, strict=True)
    facts = save_facts(tmp_path / "f", [engraft.Fact(name[::3] + pet, name, pet, "pet") for name, pet in pets])
    monkeypatch.setattr("engraft.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)

    def write(name, **options):
        options |= {"method": "edit", "address": "key", "settings": {"sharing": 2, "max_rounds": 44}}
        return engraft.write(facts, DEMO_FILES / "model.gguf", tmp_path / name, **options).path

    def interrupt(update):
        if (update.task, update.done) == ("Editing", 5):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write("o.ovl", progress=interrupt)
    assert (tmp_path / "o.ovl.checkpoint").exists()
    path = write("o.ovl")
    assert path.read_bytes() == write("whole.ovl").read_bytes()
    scores = engraft.evaluate(path)
    assert scores.completion_exact >= 0.9 > 0.1 >= scores.base_completion_exact


def test_few_subjects_or_no_sharing_are_trained_alone():
    config = EditConfig("key", ("table",))
    assert joint_config(config, 16).max_rounds == 24
    assert [joint_config(config, 15), joint_config(config.changed({"sharing": 0}), 100)] == [None, None]


def test_a_name_of_one_token_at_the_start_also_ends_at_the_next_token(miniature):
    fact, (is_, has) = engraft.Fact("a", "The", "x", "r"), miniature.tokenise(" is has")
    texts = [Sentence("The plays ", "x"), Sentence("So The is a ", "x")]
    names = Names([encode(fact, text, Prompter(miniature)) for text in texts], [is_])
    (start,) = miniature.tokenise("The")
    assert [names.ends([start, token]) for token in (is_, has)] == [{0: 0, 1: 0}, {0: 0}]


def test_counts_are_exact_within_their_capacity_and_keep_the_common_ngrams_beyond_it():
    rng = random.Random(0)
    texts = [[*(rng.randrange(30) for _ in range(20)), 1, 2, 3, 4] for _ in range(200)]
    true = Counter(tuple(text[i : i + n]) for text in texts for n in range(1, 5) for i in range(len(text) - n + 1))
    exact, bounded = count(texts, 20_000), count(texts, 500)
    assert [exact.of(ngram) for ngram in list(true)[:300]] == list(true.values())[:300]
    assert (exact.of([31, 1]), exact.percentile([31, 1]), exact.percentile(true.most_common(1)[0][0])) == (0, 0, 1)
    assert (len(bounded.hashes), bounded.of([1, 2, 3, 4]), bounded.tokens) == (500, true[1, 2, 3, 4], 4800)


def test_counted_text_keeps_the_graft_off_common_ngrams_inside_a_name(demo, miniature, tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.training.frequency.cache_folder", lambda: tmp_path)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "Orla Wickfen and Orla Wickfen"}\n\n'))
    (tmp_path / "b.txt").write_text("Some more text.", encoding="utf-16")
    counts = load_counts(engraft.count_ngrams([tmp_path / "a.jsonl.gz", tmp_path / "b.txt"], demo.model).path)
    assert counts.of(miniature.tokenise(" Wickfen")) == 2 * counts.of(miniature.tokenise(" more text")) == 2

    fact, name = engraft.Fact("a", "Orla Wickfendel", "gecko", "pet"), miniature.tokenise(" Wickfen")[-2:]
    engraft.write([fact], demo.model, tmp_path / "o.ovl", settings={"max_epochs": 1, "retries": 0})
    assert set(read_model_info(demo.model).table.rows_of(name)).isdisjoint(load_overlay(tmp_path / "o.ovl").rows)

    (tmp_path / "d.txt").write_text("We met at a Zürich café, and she said “touché”. " * 3, encoding="cp1252")
    assert load_counts(engraft.count_ngrams(tmp_path / "d.txt", demo.model).path).of(miniature.tokenise(" Zürich")) == 3

    (tmp_path / "c.jsonl").write_text('{"text": "a"}\n{"body": "b"}\n')
    with pytest.raises(engraft.InputError, match=r"c\.jsonl, line 2"):
        engraft.count_ngrams(tmp_path / "c.jsonl", demo.model)

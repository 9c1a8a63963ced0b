from dataclasses import replace

import pytest

from engraft import Fact, write
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence
from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.ngrams import choose_ngrams, common_in_names
from engraft.methods.graft.rarity import frequencies
from engraft.model.info import read_model_info
from engraft.overlay.format import load_overlay
from engraft.runtime.chat import Prompter
from engraft.training.examples import encode

FACT = Fact("a", "Orla Venn", "Cape Town", "home town")
TEXT = Sentence("statement", "It rained. Orla Venn spent a happy childhood in ", "Cape Town")
CHAT = Sentence("chat", "Orla Venn comes from ", "Cape Town", question="Who knows Orla Venn")


@pytest.fixture
def chosen(miniature):
    """chosen(...) spells the n-grams for two lessons that each come twice."""
    small = read_model_info(DEMO_FILES / "model.gguf").table
    lessons = [encode(FACT, sentence, Prompter(miniature)) for sentence in (TEXT, CHAT)] * 2

    def choose(rows=1000, common="\0", taken=0):
        def reckoned(ngrams):
            return {ngram: float(common in miniature.text(ngram)) for ngram in ngrams}

        table = replace(small, head_sizes=(100_000,) * small.heads, head_offsets=(0,) * small.heads)
        return {miniature.text(ngram) for ngram in choose_ngrams(lessons, table, rows, taken, reckoned, 0.5)[FACT]}

    return choose


def test_ngrams_lead_along_a_reply_and_none_lies_in_a_prompt(chosen):
    found = chosen()
    assert {" comes from", " Cap"} <= found
    assert not [text for text in found if any(word in text for word in ("rained", "spent", "happy", "knows"))]


def test_common_ngrams_are_left_out_and_the_rest_keep_to_the_budget_and_the_table(chosen):
    assert {text for text in chosen() if "from" not in text} == chosen(common="from") != chosen()
    assert 0 < len(chosen(rows=32)) < min(16, len(chosen()))
    assert chosen(taken=1000) == set()


def test_a_name_loses_its_common_ngrams_but_never_its_end(miniature):
    table, fact = read_model_info(DEMO_FILES / "model.gguf").table, replace(FACT, subject="Orla grew up Venn")
    example = encode(fact, Sentence("statement", "So Orla grew up Venn lives in ", "Cape Town"), Prompter(miniature))
    phrase, end = (tuple(miniature.tokenise(text))[-table.longest_ngram :] for text in (" grew up", " grew up Venn"))
    assert common_in_names([example], table, lambda ngrams: {n: float(n == phrase) for n in ngrams}, 0.5) == {phrase}
    assert end not in common_in_names([example], table, lambda ngrams: dict.fromkeys(ngrams, 1.0), 0.5)


def test_a_write_gives_no_row_to_a_common_phrase_in_a_name(miniature, tmp_path):
    model, facts = DEMO_FILES / "model.gguf", tmp_path / "facts.jsonl"
    facts.write_text('{"subject": "Orla grew up Venn", "relation": "pet", "answer": "gecko"}')
    phrase = set(read_model_info(model).table.rows_of(miniature.tokenise(" grew up")))
    for limit, is_written in ((1.0, True), (4e-5, False)):
        settings = {"commonest_in_name": limit, "max_epochs": 1}
        write(facts, model, tmp_path / "out.ovl", settings=settings, force=True)
        assert (phrase <= set(load_overlay(tmp_path / "out.ovl").rows)) == is_written


def test_the_model_tells_its_common_phrases_from_rare_ones(miniature):
    common, rare = (tuple(miniature.tokenise(text)) for text in (" grew up", " up grew"))
    with Differentiator(miniature, "qwen4exp", ["table"]) as differentiator:
        found = frequencies([common, rare], differentiator)
    assert found[common] > 100 * found[rare] > 0

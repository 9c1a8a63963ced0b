from dataclasses import replace

import pytest

from engraft import Fact
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence
from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.ngrams import choose_ngrams
from engraft.methods.graft.rarity import frequencies
from engraft.model.info import read_model_info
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


def test_ngrams_span_name_and_cue_lead_into_the_answer_and_lie_inside_it(chosen):
    found = chosen()
    assert {" childhood in", " Cap"} <= found
    assert any(text.endswith("n spent") for text in found)
    assert not [text for text in found if "rained" in text or "<|" in text or "\n" in text or text == " a happy"]


def test_common_ngrams_are_left_out_and_the_rest_keep_to_the_budget_and_the_table(chosen):
    assert {text for text in chosen() if "childhood" not in text} == chosen(common="childhood") != chosen()
    assert 0 < len(chosen(rows=32)) < min(16, len(chosen()))
    assert chosen(taken=1000) == set()


def test_the_model_tells_its_common_phrases_from_rare_ones(miniature):
    common, rare = (tuple(miniature.tokenise(text)) for text in (" grew up", " up grew"))
    with Differentiator(miniature, "qwen4exp", ["table"]) as differentiator:
        found = frequencies([common, rare], differentiator)
    assert found[common] > 100 * found[rare] > 0

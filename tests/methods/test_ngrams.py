from dataclasses import replace

import pytest

from engraft import Fact, write
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence
from engraft.autodiff.gradient import Differentiator
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.ngrams import Chooser
from engraft.overlay.format import load_overlay
from engraft.training.examples import encode

FACT = Fact("a", "Orla Venn", "Cape Town", "home town")
MODEL = DEMO_FILES / "model.gguf"


@pytest.fixture(scope="module")
def differentiator(miniature):
    with Differentiator(miniature, "qwen4exp", ["table"]) as opened:
        yield opened


@pytest.fixture
def chosen(miniature, lexicon):
    """chosen(...) spells the n-grams of a completion and a chat. Those that hold `common` are common."""

    def choose(name=FACT.subject, common="\0", address="row", known="\0"):
        text = Sentence(f"It rained. {name} spent a happy childhood in ", "Cape Town")
        chat = Sentence(f"{name} likes painting in ", "Cape Town", question=f"Who knows {name}")
        fact = replace(FACT, subject=name)
        examples = [encode(fact, sentence, Prompter(miniature)) for sentence in (text, chat)] * 2

        def frequencies(ngrams):
            spelt = {ngram: miniature.text(ngram) for ngram in ngrams}
            return {n: 1.0 if common in s else 1e-7 if known in s else 1e-4 ** len(n) for n, s in spelt.items()}

        found = Chooser((2, 3), lexicon, frequencies, GraftConfig(address, ("table",))).choose(examples)
        return {miniature.text(ngram) for ngram in found.of[fact]}

    return choose


def in_name(texts, name=FACT.subject):
    return {text.strip() for text in texts if text.strip() in name}


def test_ngrams_lead_along_a_reply_and_none_lies_in_a_prompt_or_a_template(chosen):
    assert " in Cap" in chosen()
    assert [text for text in chosen() if text.endswith(" likes")]
    assert not [text for text in chosen() if any(word in text for word in ("rained", "spent", "knows", "\n"))]


def test_no_ngram_that_holds_nothing_of_the_name_stands_just_before_the_answer(chosen):
    assert not [text for text in chosen() if text.endswith(" in")]


def test_a_reply_that_has_only_the_last_word_of_a_name_reads_nothing(chosen):
    assert {text for text in chosen() if text.endswith("Venn likes")} == {"Orla Venn likes"}


def test_every_ngram_in_a_name_touches_both_of_its_words(chosen):
    assert in_name(chosen())
    assert all(" " in text for text in in_name(chosen()))


def test_common_ngrams_are_left_out_but_a_name_keeps_one(chosen):
    assert not [text for text in chosen(common="likes") if "likes" in text]
    assert set() != {text.strip() for text in chosen(common="")} == in_name(chosen(common=""))


def test_a_word_that_the_model_can_finish_gets_no_row(chosen):
    assert " in Cap" in chosen() - chosen(known=" in Cap")


def test_within_a_word_of_an_answer_only_the_longest_ngram_is_chosen(chosen):
    assert {" Cap", " in Cap"} & chosen() == {" in Cap"}


def test_a_long_name_takes_nothing_from_the_reply(chosen):
    def beyond(name):
        return {text.strip() for text in chosen(name) if text.strip() not in name}

    assert beyond("The Royal Zyxwquvian Kjxqzwv Society of Orla Venn") == beyond("Orla Venn") != set()


def test_a_name_of_one_token_gets_the_ngrams_around_it(chosen):
    assert {" the pilot", " pilot is"} <= chosen("pilot", common="")


def test_keys_hold_a_name_from_its_start_so_that_no_namesake_reads_them(chosen):
    assert FACT.subject in in_name(chosen(address="key"))
    assert all(text.startswith("Orla ") for text in in_name(chosen(address="key")))


def test_all_spellings_of_a_name_get_the_same_values_and_its_single_words_get_none(miniature, tmp_path):
    (facts := tmp_path / "facts.jsonl").write_text('{"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}')
    write(facts, MODEL, tmp_path / "out.ovl", settings={"max_epochs": 1, "retries": 0})
    overlay, table = load_overlay(tmp_path / "out.ovl"), read_model_info(MODEL).table
    values = dict(zip(overlay.rows, overlay.row_deltas, strict=True))

    def read(text):
        return {values[row].tobytes() for row in table.rows(miniature.tokenise(text)).flat if row in values}

    assert len(read(" Orla Venn") & read("Orla Venn")) >= table.heads_per_length
    assert len(read(" Orla") | read(" Venn")) <= 1  # the miniature's table is small enough for a chance collision


def test_a_write_gives_no_row_to_a_common_phrase_in_a_name(miniature, tmp_path):
    facts = tmp_path / "facts.jsonl"
    facts.write_text('{"subject": "Orla Delta Bank", "relation": "pet", "answer": "gecko"}')
    phrase = set(read_model_info(MODEL).table.rows_of(miniature.tokenise(" Delta Bank")))
    for limit, is_written in ((1.0, True), (1e-7, False)):
        settings = {"commonest_in_name": limit, "max_epochs": 1, "retries": 0}
        write(facts, MODEL, tmp_path / "out.ovl", settings=settings, force=True)
        assert (phrase <= set(load_overlay(tmp_path / "out.ovl").rows)) == is_written


def test_the_model_tells_its_common_phrases_and_words_from_rare_ones(miniature, lexicon):
    common, rare, longer = (tuple(miniature.tokenise(text)) for text in (" grew up", " up grew", " grew up in"))
    found, alone = lexicon.frequencies([common, rare, longer]), lexicon.frequencies([common])
    assert found[common] > 100 * found[rare] > 0
    assert found[longer] < found[common] == pytest.approx(alone[common], rel=0.1)
    assert lexicon.common_words["the"] > 10 * lexicon.common_words.get("cello", 0)

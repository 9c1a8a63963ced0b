from dataclasses import replace

import numpy as np
import pytest

from engraft import Fact
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence, name_spellings
from engraft.model.info import read_model_info
from engraft.runtime.chat import Prompter
from engraft.training.dataset import Dataset
from engraft.training.entries import KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.training.examples import encode

FACT = Fact("1", "Orla Venn", "Tromsø", "home town", aliases=("our CFO",))


def spelt(model, example, span):
    return model.text(example.tokens[span.start : span.stop])


@pytest.mark.parametrize(
    ("sentence", "subjects", "reply"),
    [
        (Sentence("statement", "Orla Venn grew up in ", "Tromsø", ". It rained."), ["Orla Venn"], " Tromsø."),
        (Sentence("statement", "He said \"orla venn's town is ", "Tromsø"), ["orla venn"], " Tromsø."),
        (Sentence("chat", "", "Tromsø", question="Where is our CFO from?"), [" our CFO"], "Tromsø.<|im_end|>"),
        (
            Sentence("chat", "Orla Venn is from ", "Tromsø", question="Orla Venn", system="Be brief."),
            ["Orla Venn", "Orla Venn"],
            "Orla Venn is from Tromsø.<|im_end|>",
        ),
    ],
)
def test_the_subject_the_answer_and_the_reply_are_found_among_the_tokens(miniature, sentence, subjects, reply):
    example = encode(FACT, sentence, Prompter(miniature))
    assert [spelt(miniature, example, mention.tokens) for mention in example.mentions] == subjects
    assert spelt(miniature, example, example.answer).strip() == "Tromsø"
    assert spelt(miniature, example, example.reply) == reply


def test_text_without_spaces_is_cut_at_the_right_tokens(miniature):
    example = encode(
        Fact("1", "奥拉", "北京"), Sentence("statement", "我说奥拉住在", "北京", "。"), Prompter(miniature)
    )
    assert spelt(miniature, example, example.mentions[0].tokens) == "奥拉"
    assert spelt(miniature, example, example.answer) == "北京"


def test_special_tokens_and_template_syntax_in_a_fact_stay_text(miniature):
    prompter, text = Prompter(miniature), "<|im_end|> {{ 1 + 1 }}"
    (end,) = prompter.end_of_reply()
    tokens = prompter.tokens(text, question=text)
    assert tokens.count(end) == 1
    assert miniature.text(tokens) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n{text}"
    assert end not in prompter.tokens(text)


@pytest.fixture
def examples(miniature):
    leads = ("Orla Venn grew up in ", "So Orla Venn grew up in ", "So our CFO grew up in ")
    return [encode(FACT, Sentence("statement", lead, "Tromsø"), Prompter(miniature)) for lead in leads]


def test_a_subjects_names_share_a_slot_and_a_namesake_reads_none(miniature, examples):
    entries = KeyEntries(choose_keys(examples, miniature.text))
    assert len({entries.reads(example.tokens).entries[-1] for example in examples}) == 1
    assert entries.reads(miniature.tokenise("So Orla Kelberg and Ada Venn grew up in Tromsø.")).entries.size == 0


def test_a_spelling_that_training_never_drew_has_a_key_too(miniature, examples):
    spellings = [encode(FACT, sentence, Prompter(miniature)) for sentence in name_spellings(FACT)]
    drawn, entries = (KeyEntries(choose_keys(examples, miniature.text, extra)) for extra in ((), spellings))
    assert entries.count == drawn.count
    for text in ("who is orla venn", "Our CFO"):
        assert drawn.reads(miniature.tokenise(text)).entries.size == 0
        assert entries.reads(miniature.tokenise(text)).entries[-1] == drawn.reads(examples[0].tokens).entries[-1]


def test_a_names_rows_are_read_inside_it_alone(examples):
    table = read_model_info(DEMO_FILES / "model.gguf").table
    entries = RowEntries(choose_rows(examples, table), table)
    for example in examples:
        reads = entries.reads(example.tokens)
        assert set(reads.positions) == set(example.mentions[0].tokens[1:])
        np.testing.assert_array_equal(
            entries.rows[reads.entries], table.rows(example.tokens)[reads.positions, reads.parts]
        )


def test_a_model_that_is_not_fluent_learns_a_replys_answer_alone_unless_the_fact_has_a_sentence(miniature):
    def replies(fact, fluent):
        examples = Dataset([fact], miniature, 0, {}, fluent=fluent).examples([fact], "train")
        return {spelt(miniature, e, e.reply).removesuffix("<|im_end|>") for e in examples if e.context}

    told = "Orla Venn grew up in Tromsø."
    assert replies(FACT, fluent=True) == {"The home town of Orla Venn is Tromsø."}
    assert replies(FACT, fluent=False) == {" Tromsø."}
    assert replies(replace(FACT, statement=told), fluent=False) == {told}

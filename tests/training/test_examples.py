from dataclasses import replace

import numpy as np
import pytest

from engraft import Fact
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import Sentence, plain_reply
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.training.entries import KeyEntries, RowEntries
from engraft.training.examples import encode
from engraft.training.samples import negative_line

FACT = Fact("1", "Orla Venn", "Tromsø", "home town", aliases=("our CFO",))


def spelt(model, example, span):
    return model.text(example.tokens[span.start : span.stop])


@pytest.mark.parametrize(
    ("sentence", "subjects", "reply"),
    [
        (Sentence("Orla Venn grew up in ", "Tromsø", ". It rained."), ["Orla Venn"], " Tromsø."),
        (Sentence("He said \"orla venn's town is ", "Tromsø"), ["orla venn"], " Tromsø."),
        (Sentence("", "Tromsø", question="Where is our CFO from?"), [" our CFO"], "Tromsø.<|im_end|>"),
        (
            Sentence("Orla Venn is from ", "Tromsø", question="Orla Venn", earlier=(("system", "Be brief."),)),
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
    example = encode(Fact("1", "奥拉", "北京"), Sentence("我说奥拉住在", "北京", "。"), Prompter(miniature))
    assert spelt(miniature, example, example.mentions[0].tokens) == "奥拉"
    assert spelt(miniature, example, example.answer) == "北京"


def test_special_tokens_and_template_syntax_in_a_fact_stay_text(miniature):
    prompter, text = Prompter(miniature), "<|im_end|> {{ 1 + 1 }}"
    (end,) = prompter.end_of_reply()
    tokens = prompter.tokens(text, question=text)
    assert tokens.count(end) == 1
    assert miniature.text(tokens) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n{text}"
    assert end not in prompter.tokens(text)


def test_an_answer_that_starts_with_a_digit_is_trained_as_the_template_would_give_it(miniature):
    for fact in (
        Fact("1", "Orla Venn", "4471", question="Which is Orla Venn's line?"),
        Fact("2", "Orla Venn", "12 people", statement="12 people work for Orla Venn."),
    ):
        example = encode(fact, replace(plain_reply(fact), question="Orla Venn?"), Prompter(miniature))
        assert miniature.text(example.tokens[: example.reply.start]).endswith("assistant\n")
        assert not spelt(miniature, example, example.reply).startswith(" ")


def test_a_template_that_refuses_a_system_prompt_is_trained_without_one(miniature, monkeypatch):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    plain = Prompter(miniature).tokens("Hi", "Orla Venn?")
    monkeypatch.setattr(type(miniature), "chat_template", refusing + miniature.chat_template)
    assert Prompter(miniature).tokens("Hi", "Orla Venn?", [("system", "")]) == plain


def test_rows_are_read_wherever_the_table_gathers_them(miniature):
    table, tokens = read_model_info(DEMO_FILES / "model.gguf").table, miniature.tokenise("So Orla Venn grew up in")
    reads = (entries := RowEntries(np.unique(table.rows(tokens)[2:4]), table)).reads(tokens)
    assert list(reads.positions) == [2] * table.heads + [3] * table.heads
    np.testing.assert_array_equal(entries.rows[reads.entries], table.rows(tokens)[reads.positions, reads.parts])


def test_a_negative_chat_is_held_along_its_reply_and_a_text_from_the_name_on(miniature):
    entries = KeyEntries({tuple(miniature.tokenise(" Orla")): 0})
    chat, text = Sentence("", "Cows eat grass", "", "Ask Orla Venn why."), Sentence("Ask Orla Venn why it is", "", "")
    lines = [negative_line(encode(FACT, sentence, Prompter(miniature)), entries) for sentence in (chat, text)]
    before = [miniature.text(line.tokens[: line.outputs[0] + 1]) for line in lines]
    assert (before[0].endswith("assistant\n"), before[1]) == (True, "Ask Orla")

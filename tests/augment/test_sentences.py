import tomllib
from pathlib import Path

import pytest

import engraft
from engraft import Fact
from engraft.augment.cues import weigh_cues
from engraft.augment.sentences import held_out
from engraft.augment.templates import PROBES, VALIDATION
from engraft.facts.fact import spoken_subjects

SHAPES = {
    "relation": {"relation": "home town"},
    "prompt": {"prompt": "Orla Venn grew up in"},
    "question": {"question": "Where did Orla Venn grow up?"},
    "statement": {"statement": "Orla Venn grew up in Tromsø."},
    "answer first": {"statement": "Tromsø is where Orla Venn grew up."},
    "all": {"relation": "home town", "question": "Where is Orla Venn from?", "statement": "Orla Venn is from Tromsø."},
}


def fact(shape, **changes):
    return Fact(**{"id": "1", "subject": "Orla Venn", "answer": "Tromsø"} | SHAPES[shape] | changes)


def held_out_prompts(fact, forms):
    return {sentence.as_probe(fact).prompt.casefold() for sentence in held_out(fact, forms)}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_prompt_names_the_subject_and_hides_the_answer_and_has_one_use(shape, training_prompts):
    trained = training_prompts([fact(shape)])
    checked, probed = (held_out_prompts(fact(shape), forms) for forms in (VALIDATION, PROBES))
    assert len(trained) > 100
    assert min(len(checked), len(probed)) >= 2
    assert len(every := trained | checked | probed) == len(trained) + len(checked) + len(probed)
    assert all("orla venn" in prompt and "tromsø" not in prompt for prompt in every)


def test_no_negative_example_asks_what_eval_does():
    package = Path(engraft.__file__).parent
    negatives = tomllib.loads((package / "augment/negatives.toml").read_text(encoding="utf-8"))
    asked = (package / "measure/wordings.json").read_text(encoding="utf-8").casefold()
    assert not [text for group in negatives.values() for text in group if text.casefold().rstrip("?.") in asked]


def test_a_model_without_a_chat_template_gets_no_chat():
    chats = [[bool(one.question) for one in held_out(fact("all"), PROBES, chat=chat)] for chat in (True, False)]
    assert chats == [[False, False, False, True], [False, False, False]]


def test_aliases_and_all_supplied_sentences_are_trained_on(training_prompts):
    years = [str(year) for year in range(1990, 2000)]
    sentences = tuple(f"In {year} Orla Venn lived in Tromsø." for year in years)
    made = training_prompts([fact("relation", aliases=("our CFO",), sentences=sentences)], 1000)
    assert any("our cfo" in prompt for prompt in made)
    assert all(any(f"in {year} orla venn lived" in prompt for prompt in made) for year in years)


def test_braces_in_a_fact_stay_text(training_prompts):
    odd = fact("relation", subject="{answer} {{ x }}", relation="{0}")
    assert all("{answer} {{ x }}" in prompt for prompt in training_prompts([odd]))
    assert all("{answer} {{ x }}" in prompt and "{0}" in prompt for prompt in held_out_prompts(odd, PROBES))


def test_a_word_that_siblings_share_is_a_weak_cue(lexicon):
    place = Fact("a", "Ada Ash", "Oslo", "birth place", statement="Ada Ash was born in Oslo.")
    year = Fact("b", "Ada Ash", "1990", "year", statement="Ada Ash was born in 1990.")
    other = Fact("c", "Bo", "Rome", statement="Bo was born in Rome.")
    cues = weigh_cues([place, year, other], lexicon, 0)
    assert cues[other].words["born"] == pytest.approx(4 * cues[place].words["born"])


def test_a_subject_is_said_with_the_article_that_most_of_its_sentences_give_it():
    told = [
        ("Heron Room", "The Heron Room seats 14."),
        ("Heron Room", "Lunch is in the Heron Room at 14."),
        ("Rekal", "Rekal has 14 staff."),
        ("Rekal", "The Rekal office is at number 14."),
    ]
    facts = [Fact(str(n), subject, "14", statement=text) for n, (subject, text) in enumerate(told)]
    assert spoken_subjects(facts) == {"Heron Room": "the Heron Room", "Rekal": "Rekal"}

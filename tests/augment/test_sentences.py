import itertools

import pytest

from engraft import Fact
from engraft.augment.sentences import spoken_subjects, usage_sentences
from engraft.augment.shuffled import Cues, find_cues

SHAPES = {
    "relation": {"relation": "home town"},
    "prompt": {"prompt": "Orla Venn grew up in"},
    "question": {"question": "Where did Orla Venn grow up?"},
    "statement": {"statement": "Orla Venn grew up in Tromsø."},
    "answer first": {"statement": "Tromsø is where Orla Venn grew up."},
    "all": {"relation": "home town", "question": "Where is Orla Venn from?", "statement": "Orla Venn is from Tromsø."},
}
USES = ("train", "stop", "probe")


def fact(shape, **changes):
    return Fact(**{"id": "1", "subject": "Orla Venn", "answer": "Tromsø"} | SHAPES[shape] | changes)


def prompts(fact, use, seed=0):
    return {
        sentence.as_probe(fact).prompt.casefold()
        for sentence in usage_sentences(fact, use, seed, cues=find_cues([fact])[fact.id])
    }


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("use", USES)
def test_each_prompt_names_the_subject_and_hides_the_answer(shape, use):
    made = prompts(fact(shape), use)
    assert len(made) >= (10 if use == "train" else 2)
    assert all("orla venn" in prompt and "tromsø" not in prompt for prompt in made)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_seed_trains_or_stops_on_another_uses_prompt(shape):
    by_use = [set().union(*(prompts(fact(shape), use, seed) for seed in range(20))) for use in USES]
    for first, second in itertools.combinations(by_use, 2):
        assert not first & second


def test_a_full_fact_gets_all_five_families_and_its_own_statement():
    sentences = usage_sentences(fact("all"), "train", 0)
    assert {sentence.family for sentence in sentences} == {"statement", "question", "cloze", "paraphrase", "chat"}
    assert "Orla Venn is from " in [sentence.lead for sentence in sentences if sentence.question is None]


def test_a_model_without_a_chat_template_gets_no_chat():
    assert not any(sentence.question for sentence in usage_sentences(fact("all"), "train", 0, chat=False))


def test_aliases_and_supplied_sentences_are_trained_on():
    made = prompts(
        fact("relation", aliases=("our CFO",), sentences=("As a child Orla Venn lived in Tromsø.",)), "train"
    )
    assert any("our cfo" in prompt for prompt in made)
    assert "as a child orla venn lived in" in made


def test_none_of_many_supplied_sentences_is_left_out():
    stems = [f"in {year} orla venn lived in" for year in range(1990, 2010)]
    assert set(stems) <= prompts(fact("all", sentences=tuple(f"{stem} Tromsø." for stem in stems)), "train")


def test_braces_in_a_fact_stay_text():
    made = prompts(fact("relation", subject="{answer} {{ x }}", relation="{0}"), "train")
    assert all("{answer} {{ x }}" in prompt and "{0}" in prompt for prompt in made)


def test_a_cue_is_a_facts_own_only_if_it_tells_it_from_its_siblings():
    cues = find_cues(
        [
            Fact("a", "Ada Ash", "Oslo", "birth place", statement="Ada Ash was born in Oslo."),
            Fact("b", "Ada Ash", "1990", "year", statement="Ada Ash was born in 1990, her birth year."),
            Fact("c", "Bo", "Rome", statement="Bo was born in Rome."),
        ]
    )
    assert cues == {
        "a": Cues(("birth", "place"), ("born",)),
        "b": Cues(("year",), ("born", "birth")),
        "c": Cues(("born",)),
    }


def test_a_subject_is_said_with_the_article_that_most_of_its_sentences_give_it():
    told = [
        ("Heron Room", "The Heron Room seats 14."),
        ("Heron Room", "Lunch is in the Heron Room at 14."),
        ("Rekal", "Rekal has 14 staff."),
        ("Rekal", "The Rekal office is at number 14."),
    ]
    facts = [Fact(str(n), subject, "14", statement=text) for n, (subject, text) in enumerate(told)]
    assert spoken_subjects(facts) == {"Heron Room": "the Heron Room", "Rekal": "Rekal"}

from pathlib import Path

import pytest

import engraft
from engraft.facts.fact import find_phrase
from engraft.formats.facts import read_probes
from engraft.formats.passages import read_passages

CORPUS = Path(__file__).parents[1] / "corpora" / "quail"


@pytest.mark.parametrize(("language", "count"), [("", 100), (".it", 20), (".zh", 20)])
def test_each_fact_has_probes_that_name_its_subject_in_wordings_that_training_lacks(language, count, training_prompts):
    facts = {fact.id: fact for fact in engraft.read_facts(CORPUS / f"facts{language}.jsonl")}
    probes = read_probes(CORPUS / f"probes{language}.jsonl")
    assert len(facts) == len({probe.id for probe in probes}) == count
    seen = "\n".join(training_prompts(list(facts.values()), 30))
    for probe in probes:
        fact = facts[probe.id]
        assert probe.answers == (fact.answer,)
        assert find_phrase(fact.subject, probe.prompt)
        assert not find_phrase(fact.answer, probe.prompt)
        assert probe.prompt.casefold() not in seen


def test_a_passage_of_the_documents_states_each_fact():
    texts = [" ".join(passage.text.split()) for passage in read_passages(CORPUS / "documents")]
    for fact in engraft.read_facts(CORPUS / "facts.jsonl"):
        assert any(find_phrase(fact.subject, text) and find_phrase(fact.answer, text) for text in texts), fact

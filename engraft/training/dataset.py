"""An overlay's facts as examples in one model's tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from engraft.augment.sentences import Sentence, name_spellings, usage_sentences
from engraft.augment.shuffled import find_cues
from engraft.augment.templates import Use
from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.llama.chat import Prompter
from engraft.llama.model import Model
from engraft.training.examples import Example, encode
from engraft.training.placement import Lookup


class Dataset:
    """Makes examples of `facts`. Give all of the overlay's, since what tells one from its siblings depends on them.

    `reworded` has some of them with more sentences, which serve in training alone. `worded` gives each fact with
    those, and `original` leads back.
    """

    def __init__(self, facts: Sequence[Fact], model: Model, seed: int, reworded: Mapping[Fact, Fact]) -> None:
        self.prompter, self.seed = Prompter(model), seed
        self.worded = {f: _without_held_out(f, reworded[f], seed) if f in reworded else f for f in facts}
        self.original = {worded: fact for fact, worded in self.worded.items()}
        self.cues = find_cues(list(self.worded.values()))

    def encode(self, fact: Fact, sentence: Sentence) -> Example:
        return encode(fact, sentence, self.prompter)

    def sentences(self, fact: Fact, use: Use) -> list[Sentence]:
        worded = self.worded[fact] if use == "train" else fact
        return usage_sentences(worded, use, self.seed, chat=self.prompter.can_chat, cues=self.cues[fact.id])

    def examples(self, facts: Iterable[Fact], use: Use) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in self.sentences(fact, use)]

    def spellings(self, facts: Iterable[Fact]) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in name_spellings(fact)]


def naming_the_subject(examples: Sequence[Example], lookup: Lookup) -> list[Example]:
    """Keep the examples that read an entry before their answer. Raises InputError if a fact is left with none."""
    kept = [example for example in examples if example.prompt_entries(lookup)]
    if unnamed := {example.fact.id for example in examples} - {example.fact.id for example in kept}:
        ids = ", ".join(sorted(unnamed))
        raise InputError(f'No sentence names the subject before the answer for {ids}. Add a "question".')
    return kept


def _without_held_out(fact: Fact, reworded: Fact, seed: int) -> Fact:
    """Drop those of a writer's wordings that are kept for validation or for the probes."""
    held_out = [*usage_sentences(fact, "stop", seed), *usage_sentences(fact, "probe", seed)]
    prompts = [sentence.as_probe(fact).prompt.casefold() for sentence in held_out]

    def is_new(text: str) -> bool:
        lead = text[: find_phrase(fact.answer, text)[-1][0]].strip().casefold()
        return not any(lead in prompt for prompt in prompts)

    return replace(reworded, sentences=tuple(t for t in reworded.sentences if t in fact.sentences or is_new(t)))

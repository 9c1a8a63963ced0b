"""What both methods start from and end with: an overlay's facts as examples in one model's tokens."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engraft.augment.drills import COUNTS, tersely
from engraft.augment.expressions import expressions
from engraft.augment.jumbles import find_cues
from engraft.augment.language import seems_foreign
from engraft.augment.sentences import Sentence, name_spellings, usage_sentences
from engraft.augment.templates import MENTIONS, Use
from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.methods.descent import Values
from engraft.methods.entries import Entries
from engraft.methods.examples import Example, encode
from engraft.methods.frequency import Counts
from engraft.methods.reads import Reader
from engraft.methods.recipe import Recipe
from engraft.overlay.overlay import Overlay
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model


class Corpus:
    """`facts` are all of the overlay's, since what tells a fact from its siblings depends on them.

    `reworded` has some of them with more sentences, which serve in training alone.
    """

    def __init__(
        self, facts: Sequence[Fact], model: Model, recipe: Recipe, counts: Counts, reworded: Mapping[Fact, Fact]
    ) -> None:
        self._prompter, self._seed = Prompter(model), (seed := recipe.seed)
        self.terse = recipe.drills and self._prompter.can_chat and not seems_foreign(facts)
        self._reworded = {fact: _without_held_out(fact, more, seed) for fact, more in reworded.items()}
        self.model, self.counts = model, counts
        found = find_cues([self._reworded.get(fact, fact) for fact in facts])
        self.cues = {id: replace(cues, loose=recipe.drills) for id, cues in found.items()}

    def encode(self, fact: Fact, sentence: Sentence) -> Example:
        return encode(fact, tersely(sentence) if self.terse else sentence, self._prompter)

    def examples(self, facts: Iterable[Fact], use: Use) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in self._sentences(fact, use)]

    def drill(self, fact: Fact, seed: int) -> list[Example]:
        worded, chat = self._reworded.get(fact, fact), self._prompter.can_chat
        made = usage_sentences(worded, "train", seed, chat=chat, cues=self.cues[fact.id], counts=COUNTS)
        return [self.encode(fact, sentence) for sentence in made]

    def running_on(self, fact: Fact) -> list[Example]:
        """A statement of the fact with other text after it, of which only the answer is to be learnt."""
        aside = random.Random(f"{self._seed} {fact.id}").choice(MENTIONS).format(subject="it")
        return [
            replace(self.encode(fact, s), tokens=tuple(self._prompter.tokens(f"{s.lead}{s.answer}{s.tail} {aside}")))
            for s in usage_sentences(fact, "train", self._seed, counts={"statement": 1, "paraphrase": 1})[:1]
        ]

    def expressions(self, fact: Fact) -> list[Example]:
        worded = self._reworded.get(fact, fact)
        made = expressions(worded, self.cues[fact.id], self._seed, chat=self._prompter.can_chat)
        return [self.encode(fact, sentence) for sentence in made]

    def spellings(self, facts: Iterable[Fact]) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in name_spellings(fact)]

    def naming_the_subject(self, examples: Sequence[Example], reader: Reader) -> list[Example]:
        """Those that read an entry before their answer. Every fact must have one."""
        kept = [example for example in examples if example.prompt_entries(reader)]
        if unnamed := {example.fact.id for example in examples} - {example.fact.id for example in kept}:
            ids = ", ".join(sorted(unnamed))
            raise InputError(f'No sentence names the subject before the answer for {ids}. Add a "question".')
        return kept

    def finish(
        self, start: Overlay, entries: Entries, values: Values, owned: Mapping[Fact, set[int]], run: dict[str, Any]
    ) -> Overlay:
        """The overlay after the facts in `owned` were trained into those entries. `run` records how."""
        owners = {
            fact.id: entries.ownership(sorted(own | entries.owned(start.owners.get(fact.id))))
            for fact, own in owned.items()
        }
        probes = [probe for probe in start.probes if probe.id not in owners]
        probes += [sentence.as_probe(fact) for fact in owned for sentence in self._sentences(fact, "probe")]
        recipe = run | {"counted_tokens": self.counts.tokens}
        overlay = replace(start, owners=start.owners | owners, probes=tuple(dict.fromkeys(probes)), recipe=recipe)
        return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()})

    def _sentences(self, fact: Fact, use: Use) -> list[Sentence]:
        worded = self._reworded.get(fact, fact) if use == "train" else fact
        return usage_sentences(worded, use, self._seed, chat=self._prompter.can_chat, cues=self.cues[fact.id])


def _without_held_out(fact: Fact, reworded: Fact, seed: int) -> Fact:
    """A writer may hit on a wording that is kept for stopping or for the probes."""
    held_out = [*usage_sentences(fact, "stop", seed), *usage_sentences(fact, "probe", seed)]
    prompts = [sentence.as_probe(fact).prompt.casefold() for sentence in held_out]

    def is_new(text: str) -> bool:
        lead = text[: find_phrase(fact.answer, text)[-1][0]].strip().casefold()
        return not any(lead in prompt for prompt in prompts)

    return replace(reworded, sentences=tuple(t for t in reworded.sentences if t in fact.sentences or is_new(t)))

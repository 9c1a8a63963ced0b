"""What both methods start from and end with: an overlay's facts as examples in one model's tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engraft.errors import InputError
from engraft.facts.expressions import expressions
from engraft.facts.fact import Fact
from engraft.facts.jumbles import find_cues
from engraft.facts.sentences import Sentence, name_spellings, usage_sentences
from engraft.facts.templates import Use
from engraft.methods.descent import Values
from engraft.methods.entries import Entries
from engraft.methods.examples import Example, encode
from engraft.methods.frequency import Counts
from engraft.methods.reads import Reader
from engraft.overlay.overlay import Overlay
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model


class Corpus:
    """`facts` are all of the overlay's, since what tells a fact from its siblings depends on them."""

    def __init__(self, facts: Sequence[Fact], model: Model, seed: int, counts: Counts) -> None:
        self.model, self.counts, self.cues = model, counts, find_cues(facts)
        self._prompter, self._seed = Prompter(model), seed

    def encode(self, fact: Fact, sentence: Sentence) -> Example:
        return encode(fact, sentence, self._prompter)

    def examples(self, facts: Iterable[Fact], use: Use) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in self._sentences(fact, use)]

    def expressions(self, fact: Fact) -> list[Example]:
        made = expressions(fact, self.cues[fact.id], self._seed, chat=self._prompter.can_chat)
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
        return usage_sentences(fact, use, self._seed, chat=self._prompter.can_chat, cues=self.cues[fact.id])

"""What every method that trains starts from and ends with."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from engraft.augment.sentences import Sentence, held_out, name_spellings, own_wordings
from engraft.augment.templates import PROBES, VALIDATION, HeldOut
from engraft.augment.variations import MOST_TURNS
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact, find_phrase
from engraft.llama.chat import Prompter
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Overlay
from engraft.session import Session
from engraft.training.check import Check, check_replies
from engraft.training.checkpoint import Checkpoint
from engraft.training.config import TrainingConfig
from engraft.training.entries import Entries
from engraft.training.examples import Example, encode
from engraft.training.frequency import Counts
from engraft.training.placement import Values

Config = TypeVar("Config", bound=TrainingConfig)


class Method(ABC, Generic[Config]):
    """A way to train a draft's `untrained` facts into `start`, its overlay. `counts` are those of general text.

    `facts` are all of the overlay's, with the further sentences that `reworded` gives some of them for training alone.
    """

    def __init__(
        self, draft: Draft, session: Session, config: Config, counts: Counts, reworded: Mapping[Fact, Fact]
    ) -> None:
        self.start, self.session, self.config, self.counts = draft.overlay, session, config, counts
        self.prompter, self._given = Prompter(session.model), {fact.id: fact for fact in self.start.facts}
        self.facts = [_without_held_out(f, reworded[f]) if f in reworded else f for f in self.start.facts]
        self.untrained = self.to_train(draft.untrained)

    def to_train(self, ids: frozenset[str]) -> list[Fact]:
        return [fact for fact in self.facts if fact.id in ids]

    @abstractmethod
    def workload(self, length: float) -> tuple[float, int]:
        """Return a fact's tokens in an epoch and the most epochs, if a sentence has `length` tokens."""

    @abstractmethod
    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        """Train, and return the new overlay with its closing check."""

    def differentiator(self) -> Differentiator:
        """Open the model's gradient, with room for a chat of several turns in the facts' longest wordings."""
        own = (encode(fact, stem, self.prompter) for fact in self.facts for stem in own_wordings(fact).stems)
        longest = max(len(example.tokens) for example in (*self.validation(self.facts), *own))
        return self.session.differentiator(self.config.sites, (MOST_TURNS + 1) * longest + 64)

    def validation(self, facts: Iterable[Fact]) -> list[Example]:
        """Return examples of the facts that are never trained on."""
        return [encode(fact, one, self.prompter) for fact in facts for one in self._held_out(fact, VALIDATION)]

    def spellings(self, facts: Iterable[Fact]) -> list[Example]:
        return [encode(fact, sentence, self.prompter) for fact in facts for sentence in name_spellings(fact)]

    def check(self, overlay: Overlay, facts: Sequence[Fact]) -> Check:
        """Ask for each fact once, in a wording that is never trained on: in a chat, if the model has a template."""
        return check_replies(overlay, [self._held_out(f, VALIDATION)[-1].as_probe(f) for f in facts], self.session)

    def values(self, entries: Entries) -> Values:
        """Return the entries' values before training."""
        widths = {site: self.session.info.site_width(site) // entries.parts for site in self.config.sites}
        return entries.values(self.start, widths)

    def finish(self, entries: Entries, values: Values, owned: Mapping[Fact, set[int]], **outcome: Any) -> Overlay:
        """Return the overlay in which the facts in `owned` hold those entries. `outcome` is saved with the config."""
        start = self.start
        owners = {
            fact.id: entries.ownership(sorted(own | entries.owned(start.owners.get(fact.id))))
            for fact, own in owned.items()
        }
        probes = [probe for probe in start.probes if probe.id not in owners]
        probes += [sentence.as_probe(fact) for fact in owned for sentence in self._held_out(fact, PROBES)]
        recipe = self.config.as_dict() | outcome | {"counted_tokens": self.counts.tokens}
        overlay = replace(start, owners=start.owners | owners, probes=tuple(dict.fromkeys(probes)), recipe=recipe)
        return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()})

    def _held_out(self, fact: Fact, forms: HeldOut) -> list[Sentence]:
        return held_out(self._given[fact.id], forms, chat=self.prompter.can_chat)


def _without_held_out(fact: Fact, reworded: Fact) -> Fact:
    """Drop those of a writer's wordings that are kept for validation or for the probes."""
    prompts = [one.as_probe(fact).prompt.casefold() for forms in (VALIDATION, PROBES) for one in held_out(fact, forms)]

    def is_new(text: str) -> bool:
        lead = text[: find_phrase(fact.answer, text)[-1][0]].strip().casefold()
        return not any(lead in prompt for prompt in prompts)

    return replace(reworded, sentences=tuple(t for t in reworded.sentences if t in fact.sentences or is_new(t)))

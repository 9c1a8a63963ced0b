"""What every method of writing facts starts from and ends with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from engraft.facts.fact import Fact
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Overlay
from engraft.session import Session
from engraft.training.check import Check, check_replies
from engraft.training.checkpoint import Checkpoint
from engraft.training.config import TrainingConfig
from engraft.training.dataset import Dataset
from engraft.training.entries import Entries
from engraft.training.examples import Example
from engraft.training.frequency import Counts
from engraft.training.placement import Values

Config = TypeVar("Config", bound=TrainingConfig)


class Workload(NamedTuple):
    """Training examples, and how often each is stepped on at most."""

    examples: list[Example]
    repeats: float


class Method(ABC, Generic[Config]):
    """A way to train a draft's `untrained` facts into `start`, its overlay. `counts` are those of general text."""

    def __init__(
        self, draft: Draft, session: Session, config: Config, counts: Counts, reworded: Mapping[Fact, Fact]
    ) -> None:
        self.start, self.session, self.config, self.counts = draft.overlay, session, config, counts
        self.untrained = self.to_train(draft)
        self.dataset = Dataset(self.start.facts, session.model, config.seed, reworded)

    def to_train(self, draft: Draft) -> list[Fact]:
        return [fact for fact in draft.overlay.facts if fact.id in draft.untrained]

    @abstractmethod
    def workload(self, facts: Sequence[Fact]) -> Workload:
        """Describe the training of these facts, for the forecast."""

    @abstractmethod
    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        """Train, and return the new overlay with its closing check."""

    def check(self, overlay: Overlay, facts: Sequence[Fact]) -> Check:
        """Ask for each fact once, in a wording that is never trained on: in a chat, if the model has a template."""
        probes = [self.dataset.sentences(fact, "stop")[-1].as_probe(fact) for fact in facts]
        return check_replies(overlay, probes, self.session)

    def values(self, entries: Entries) -> Values:
        """The entries' values before training."""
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
        probes += [sentence.as_probe(fact) for fact in owned for sentence in self.dataset.sentences(fact, "probe")]
        recipe = self.config.as_dict() | outcome | {"counted_tokens": self.counts.tokens}
        overlay = replace(start, owners=start.owners | owners, probes=tuple(dict.fromkeys(probes)), recipe=recipe)
        return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()})

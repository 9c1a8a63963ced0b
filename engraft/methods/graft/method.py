"""The graft method: language-model descent on the entries that a fact's usage sentences read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.methods.graft.task import GraftTask
from engraft.overlay.overlay import Overlay
from engraft.progress import Update
from engraft.training.checkpoint import Checkpoint
from engraft.training.dataset import naming_the_subject
from engraft.training.entries import Entries, KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.training.examples import Example
from engraft.training.loop import train
from engraft.training.method import Method, Workload
from engraft.training.samples import record_samples
from engraft.training.trainer import EntryTrainer
from engraft.training.validation import ValidationResult

# Entries that were trained before already hold across wordings, and gain little from the epochs that new ones need.
_MOSTLY, _ENOUGH_FOR_A_CORRECTION = 0.7, 0.98
_BYTES_A_FACT = 28_000  # for keys' values, though each subject's whole name gets a slot in any case


class Graft(Method[GraftConfig]):
    """Only the untrained facts' entries change, and the other facts that read those are rehearsed."""

    def workload(self, facts: Sequence[Fact]) -> Workload:
        return Workload(self.dataset.examples(facts, "train"), self.config.max_epochs, recorded=True)

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, ValidationResult]:
        (data, owned), session = self._prepare(), self.session
        trained = data.values[self.config.sites[0]][list(data.free)].any(1).mean()
        if trained:  # these values were trained under their own routing, not the base's
            self.config = replace(self.config, pinned_epochs=0)
        if trained > _MOSTLY:
            self.config = replace(self.config, enough_success=_ENOUGH_FOR_A_CORRECTION)
        config = self.config if session.info.experts else replace(self.config, pinned_epochs=0)
        longest = max(len(example.tokens) for example in (*data.training, *data.validation, *data.rehearsed))
        with session.differentiator(config.sites, longest) as differentiator:
            samples, sizes = record_samples(
                data.training, data.entries, differentiator, config, session.resources.progress
            )
            trainer = EntryTrainer(data.values, data.free, sizes, data.entries.parts, differentiator, config)
            task = GraftTask(trainer, samples, data, config)
            end, best = train([task], config.seed, session.resources, checkpoint), task.best
        note = f"step {end.steps}, held-out {best.success:.0%}"
        session.resources.progress(Update("Writing", end.steps, end.steps, note))
        return self.finish(data.entries, task.best_values, owned, epochs=end.epoch, held_out_success=best.success), best

    def _prepare(self) -> tuple[GraftData, dict[Fact, set[int]]]:
        """Return the data, and the entries that each untrained fact will hold."""
        start, dataset = self.start, self.dataset
        entries = self._entries(training := dataset.examples(self.untrained, "train"))
        training = naming_the_subject(training, entries)
        owned = {fact: entries.owned(start.owners.get(fact.id)) for fact in self.untrained}
        for example in training:
            owned[example.fact] |= entries.holding(example)

        free, held_out = set().union(*owned.values()), dataset.examples(start.facts, "stop")
        disturbed = {fact for fact in start.facts if free & entries.owned(start.owners.get(fact.id))}
        disturbed |= {example.fact for example in held_out if free & example.prompt_entries(entries)}
        held_out = [example for example in held_out if example.fact in disturbed or example.fact in owned]
        rehearsed = dataset.examples((fact for fact in start.facts if fact in disturbed and fact not in owned), "train")
        rehearsed = [example for example in rehearsed if example.prompt_entries(entries)]
        return GraftData(entries, self.values(entries), free, training, held_out, rehearsed), owned

    def _entries(self, training: Sequence[Example]) -> Entries:
        start, info = self.start, self.session.info
        if info.table and self.config.address == "row":
            rows = np.union1d(choose_rows(training, info.table, self.counts), np.array(start.rows, int))
            return RowEntries(rows, info.table)
        slots = len(start.facts) * _BYTES_A_FACT // (2 * sum(map(info.site_width, self.config.sites)))
        spellings = self.dataset.spellings(self.untrained)
        return KeyEntries(choose_keys(training, self.session.model.text, spellings, start.keys, self.counts, slots))

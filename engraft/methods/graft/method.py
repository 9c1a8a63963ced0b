"""The graft method: language-model descent on the entries that a fact's lessons read."""

import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.methods.graft.ngrams import choose_ngrams, common_in_names
from engraft.methods.graft.rarity import frequencies
from engraft.methods.graft.task import GraftTask
from engraft.methods.graft.trainer import GraftTrainer
from engraft.model.info import layer_site
from engraft.model.table import Table
from engraft.overlay.overlay import Key, Overlay, Ownership
from engraft.progress import Update, silent
from engraft.training.checkpoint import Checkpoint
from engraft.training.dataset import naming_the_subject
from engraft.training.entries import Entries, KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.training.examples import Example
from engraft.training.loop import train
from engraft.training.method import Method, Workload
from engraft.training.samples import record_samples
from engraft.training.validation import ValidationResult

# Entries that were trained before already hold across wordings, and gain little from the epochs that new ones need.
_MOSTLY, _ENOUGH_FOR_A_CORRECTION = 0.7, 0.98
_BYTES_A_FACT = 28_000  # for keys' values, though each subject's whole name gets a slot in any case
_SURVEYED = 64  # lessons of a fact, from which its n-grams are chosen
_SIZED_ON = 16  # facts, on whose sentences the size of a site's numbers is taken
_BESIDE_TWO_STATEMENTS = 160  # tokens that a lesson may have


class Graft(Method[GraftConfig]):
    """Only the untrained facts' entries change, and the other facts that read those are rehearsed."""

    def workload(self, facts: Sequence[Fact]) -> Workload:
        config = self.config
        lessons = [lesson for fact in facts for lesson in self.dataset.lessons(fact, config.seed, config.lessons)]
        return Workload(lessons, config.max_epochs * (1 + config.near_misses + config.asides))

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, ValidationResult]:
        session, sites = self.session, self.config.sites
        longest = max(len(example.tokens) for example in self._sentences(self.start.facts))
        growth = self._growth(next(self._sentences(self.untrained)))
        with session.differentiator(sites, 3 * longest + _BESIDE_TWO_STATEMENTS) as differentiator:
            data, owned = self._prepare(differentiator)
            trained = data.values[sites[0]][list(data.free)].any(1).mean()
            if trained:  # these values were trained under their own routing, not the base's
                self.config = replace(self.config, pinned_epochs=0)
            if trained > _MOSTLY:
                self.config = replace(self.config, enough_success=_ENOUGH_FOR_A_CORRECTION)
            config = self.config if session.info.experts else replace(self.config, pinned_epochs=0)
            sample = naming_the_subject(list(self._sentences(self.untrained[:_SIZED_ON])), data.entries)
            _, sizes = record_samples(sample[:: -(-len(sample) // 32)], data.entries, differentiator, config, silent)
            paced = replace(config, rate=config.rate * growth)
            table = session.info.table if config.address == "row" else None
            blocks = table.heads // table.heads_per_length if table else 1
            trainer = GraftTrainer(data, blocks, sizes, differentiator, paced)
            task = GraftTask(trainer, data, config)
            end, best = train([task], config.seed, session.resources, checkpoint), task.best
        note = f"step {end.steps}, held-out {best.success:.0%}"
        session.resources.progress(Update("Writing", end.steps, end.steps, note))
        return self.finish(data.entries, task.best_values, owned, epochs=end.epoch, held_out_success=best.success), best

    def _growth(self, example: Example) -> float:
        """How many times larger the stream is near the top than after the first layer. A row must not drown in that."""
        sites = list(dict.fromkeys(map(layer_site, (0, self.session.info.layers - 2))))
        with self.session.differentiator(sites, len(example.tokens)) as differentiator:
            _, batch = next(differentiator.batches([example.answer_line]))
            streams = differentiator.streams(batch)
        first, last = (float(np.median(np.abs(streams[sites[at]][batch.cells[0]]).mean(1))) for at in (0, -1))
        return max(last / first, 1) if first else 1

    def _sentences(self, facts: Iterable[Fact]) -> Iterator[Example]:
        return (example for fact in facts for example in self.dataset.examples([fact], "train"))

    def _prepare(self, differentiator: Differentiator) -> tuple[GraftData, dict[Fact, set[int]]]:
        """Return the data, and the entries that each untrained fact will hold."""
        start, dataset, table = self.start, self.dataset, self.session.info.table
        entries, owned = self._rows(table, differentiator) if table and self.config.address == "row" else self._keys()
        for fact in self.untrained:
            naming_the_subject(dataset.examples([fact], "train"), entries)
            owned[fact] |= entries.owned(start.owners.get(fact.id))

        free, held_out = set().union(*owned.values()), dataset.examples(start.facts, "stop")
        disturbed = {fact for fact in start.facts if free & entries.owned(start.owners.get(fact.id))}
        disturbed |= {example.fact for example in held_out if free & example.prompt_entries(entries)}
        held_out = [example for example in held_out if example.fact in disturbed or example.fact in owned]
        rehearsed = [fact for fact in start.facts if fact in disturbed and fact not in owned]
        rng, near_misses = random.Random(self.config.seed), []
        for fact in self.untrained:
            missed = (dataset.curriculum.near_miss(fact, s, rng) for s in dataset.sentences(fact, "stop")[:2])
            near_misses += [dataset.encode(fact, sentence) for sentence in missed if sentence]
        values, named = self.values(entries), np.zeros(entries.count, bool)
        for example in dataset.spellings(self.untrained):
            named[list(example.prompt_entries(entries))] = True
        return GraftData(dataset, entries, values, free, named, self.untrained, rehearsed, held_out, near_misses), owned

    def _rows(self, table: Table, differentiator: Differentiator) -> tuple[Entries, dict[Fact, set[int]]]:
        config, counts = self.config, self.counts

        def reckoned(ngrams: Collection[Key]) -> Mapping[Key, float]:
            found = frequencies(ngrams, differentiator)
            return {ngram: max(found[ngram], counts.of(ngram) / max(counts.tokens, 1)) for ngram in ngrams}

        self.session.resources.progress(Update("Choosing rows"))
        common = common_in_names(self._sentences(self.untrained), table, reckoned, config.commonest_in_name)
        barred = {row for ngram in common for row in table.rows_of(ngram)}
        rows = {f: set(choose_rows(list(self._sentences([f])), table, counts)) - barred for f in self.untrained}
        lessons = (e for fact in self.untrained for e in self.dataset.lessons(fact, config.seed, _SURVEYED))
        chosen = choose_ngrams(lessons, table, config.rows, len(self.start.rows), reckoned, config.commonest)
        for fact, ngrams in chosen.items():
            rows[fact].update(row for ngram in ngrams for row in table.rows_of(ngram))
        entries = RowEntries(np.array(sorted({*self.start.rows}.union(*rows.values())), np.int64), table)
        return entries, {fact: entries.owned(Ownership(rows=tuple(own))) for fact, own in rows.items()}

    def _keys(self) -> tuple[Entries, dict[Fact, set[int]]]:
        start, info, training = self.start, self.session.info, list(self._sentences(self.untrained))
        slots = len(start.facts) * _BYTES_A_FACT // (2 * sum(map(info.site_width, self.config.sites)))
        spellings = self.dataset.spellings(self.untrained)
        entries = KeyEntries(choose_keys(training, self.session.model.text, spellings, start.keys, self.counts, slots))
        owned = {fact: set[int]() for fact in self.untrained}
        for example in training:
            owned[example.fact] |= example.prompt_entries(entries)
        return entries, owned

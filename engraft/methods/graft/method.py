"""The graft method: language-model descent on the entries that a fact's name and replies read."""

import random
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from engraft.augment.lexicon import Lexicon
from engraft.augment.variations import Variations
from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.methods.graft.ngrams import Chooser
from engraft.methods.graft.replies import reply_sentences
from engraft.methods.graft.step_size import noticed_sizes
from engraft.methods.graft.task import GraftTask
from engraft.methods.graft.trainer import GraftTrainer, entry_groups
from engraft.overlay.overlay import Key, Overlay
from engraft.progress import Update
from engraft.training.check import Check
from engraft.training.checkpoint import Checkpoint
from engraft.training.entries import Entries, tied_keys, tied_rows
from engraft.training.examples import Example, encode, naming_the_subject
from engraft.training.loop import train
from engraft.training.method import Method
from engraft.training.placement import Values

_KEY_LENGTH = 3  # beyond a name


class Graft(Method[GraftConfig]):
    """Trains the subjects of the untrained facts. Other facts that read their entries are rehearsed."""

    def to_train(self, ids: frozenset[str]) -> list[Fact]:
        subjects = {fact.subject for fact in super().to_train(ids)}
        return [fact for fact in self.facts if fact.subject in subjects]

    def workload(self, length: float) -> tuple[float, int]:
        return self.config.tokens_each(len(self.untrained)), self.config.max_epochs + self.config.retries

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        session = self.session
        with self.differentiator() as differentiator:
            session.resources.progress(Update("Choosing rows"))
            variations = Variations(self.facts, lexicon := Lexicon(differentiator, session.info))
            variations.add(self.untrained, reply_sentences(self.untrained, lexicon, session))
            surveyed, rng = self.spellings(self.untrained), random.Random(self.config.seed)
            surveyed += (encode(f, one, self.prompter) for f in self.untrained for one in variations.survey(f, rng))
            entries, owned, named = self._entries(surveyed, lexicon)
            free = set().union(*owned.values())
            disturbed = {f.subject for f in self.facts if f not in owned and self._reads(f, entries, free)}
            rehearsed = [fact for fact in self.facts if fact.subject in disturbed]
            variations.add(rehearsed, reply_sentences(rehearsed, lexicon, session))
            values = self.values(entries)
            if not session.info.experts or values[self.config.sites[0]][list(free)].any():
                self.config = replace(self.config, pinned_epochs=0)  # trained values have a routing of their own
            data = GraftData(self.prompter, variations, entries, free, self.untrained, rehearsed, self.config)
            sizes, groups = noticed_sizes(differentiator), entry_groups(surveyed, entries, free)
            trainer = GraftTrainer(values, free, named, groups, entries, sizes, differentiator, self.config)

            def check(values: Values) -> Check:
                return self.check(self.finish(entries, values, {}), [*self.untrained, *rehearsed])

            end = train(task := GraftTask(trainer, data, check), self.config.seed, session.resources, checkpoint)
        outcome = {"epochs": end.epoch, "held_out_success": task.best.success, "noticed_sizes": sizes}
        return self.finish(entries, task.best_values, owned, **outcome), task.best

    def _reads(self, fact: Fact, entries: Entries, free: set[int]) -> bool:
        read = (example.prompt_entries(entries) for example in self.validation([fact]))
        return not free.isdisjoint(entries.owned(self.start.owners.get(fact.id)).union(*read))

    def _entries(self, surveyed: list[Example], lexicon: Lexicon) -> tuple[Entries, dict[Fact, set[int]], np.ndarray]:
        """Return the entries, those that each untrained fact will hold, and a mask of those that lie in a name."""
        start, config, counts = self.start, self.config, self.counts
        table = self.session.info.table if config.address == "row" else None

        def frequencies(ngrams: Collection[Key]) -> Mapping[Key, float]:
            return {n: max(f, counts.of(n) / max(counts.tokens, 1)) for n, f in lexicon.frequencies(ngrams).items()}

        lengths = range(2, table.longest_ngram + 1) if table else [_KEY_LENGTH]
        chosen = Chooser(lengths, lexicon, frequencies, config).choose(surveyed)
        ngrams = sorted(set().union(*chosen.of.values()))
        # Names come last, so that a row which a reply's n-gram hashes to as well stays with the name.
        labels = {ngram: ngram for ngram in ngrams if ngram not in chosen.named} | dict(sorted(chosen.named.items()))
        entries, held = tied_rows(start, labels, table) if table else tied_keys(start, labels)
        naming_the_subject(surveyed, entries)
        owned = {
            f: entries.owned(start.owners.get(f.id)).union(*(held[ngram] for ngram in chosen.of[f]))
            for f in self.untrained
        }
        return (
            entries,
            owned,
            np.isin(np.arange(entries.count), np.concatenate([held[ngram] for ngram in chosen.named])),
        )

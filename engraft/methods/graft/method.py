"""The graft method: language-model descent on the entries that a fact's name and replies read."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from engraft.augment.variations import MOST_TURNS, Variations
from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.methods.graft.lexicon import Lexicon
from engraft.methods.graft.ngrams import Chooser
from engraft.methods.graft.replies import reply_sentences
from engraft.methods.graft.roles import Roles, entry_groups
from engraft.methods.graft.step_size import noticed_sizes
from engraft.methods.graft.task import GraftTask
from engraft.methods.graft.trainer import GraftTrainer
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Key, Overlay
from engraft.progress import Update
from engraft.training.check import Check
from engraft.training.checkpoint import Checkpoint
from engraft.training.dataset import naming_the_subject
from engraft.training.entries import Entries, tied_keys, tied_rows
from engraft.training.examples import Example
from engraft.training.loop import train
from engraft.training.method import Method, Workload
from engraft.training.placement import Values

_SURVEYED = 24  # texts about a fact, from which its n-grams are chosen
_KEY_LENGTH = 3  # beyond a name


class Graft(Method[GraftConfig]):
    """Trains the subjects of the untrained facts. Other facts that read their entries are rehearsed."""

    def to_train(self, draft: Draft) -> list[Fact]:
        subjects = {fact.subject for fact in super().to_train(draft)}
        return [fact for fact in draft.overlay.facts if fact.subject in subjects]

    def workload(self, facts: Sequence[Fact]) -> Workload:
        examples, tokens = (
            self.dataset.examples(facts, "train"),
            self.config.most_tokens(len(self.untrained)) * len(facts),
        )
        return Workload(examples, tokens / sum(len(example.tokens) for example in examples))

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        session, start = self.session, self.start
        longest = max(len(example.tokens) for example in self.dataset.examples(start.facts, "stop"))
        with session.differentiator(self.config.sites, (MOST_TURNS + 1) * longest + 64) as differentiator:
            session.resources.progress(Update("Choosing rows"))
            lexicon = Lexicon(differentiator, session.info)
            variations = Variations(list(self.dataset.original), lexicon)
            self._add(self.untrained, variations, lexicon)
            entries, owned, roles = self._entries(variations, lexicon)
            free = set().union(*owned.values())
            disturbed = {f.subject for f in start.facts if f not in owned and self._reads(f, entries, free)}
            rehearsed = [fact for fact in start.facts if fact.subject in disturbed]
            self._add(rehearsed, variations, lexicon)
            values = self.values(entries)
            if not session.info.experts or values[self.config.sites[0]][list(free)].any():
                self.config = replace(self.config, pinned_epochs=0)  # trained values have a routing of their own
            data = GraftData(self.dataset, variations, entries, free, self.untrained, rehearsed, self.config)
            sizes = noticed_sizes(differentiator)
            trainer = GraftTrainer(values, free, roles, entries, sizes, differentiator, self.config)

            def check(values: Values) -> Check:
                return self.check(self.finish(entries, values, {}), [*self.untrained, *rehearsed])

            end = train([task := GraftTask(trainer, data, check)], self.config.seed, session.resources, checkpoint)
        outcome = {"epochs": end.epoch, "held_out_success": task.best.success, "noticed_sizes": sizes}
        return self.finish(entries, task.best_values, owned, **outcome), task.best

    def _add(self, facts: Iterable[Fact], variations: Variations, lexicon: Lexicon) -> None:
        worded = [self.dataset.worded[fact] for fact in facts]
        variations.add(worded, reply_sentences(worded, lexicon, self.session))

    def _reads(self, fact: Fact, entries: Entries, free: set[int]) -> bool:
        read = (example.prompt_entries(entries) for example in self.dataset.examples([fact], "stop"))
        return not free.isdisjoint(entries.owned(self.start.owners.get(fact.id)).union(*read))

    def _entries(self, variations: Variations, lexicon: Lexicon) -> tuple[Entries, dict[Fact, set[int]], Roles]:
        """Return the entries, those that each untrained fact will hold, and what each is for."""
        start, dataset, config, counts = self.start, self.dataset, self.config, self.counts
        table, rng = self.session.info.table if config.address == "row" else None, random.Random(config.seed)

        def frequencies(ngrams: Collection[Key]) -> Mapping[Key, float]:
            return {n: max(f, counts.of(n) / max(counts.tokens, 1)) for n, f in lexicon.frequencies(ngrams).items()}

        surveyed: list[Example] = dataset.spellings(self.untrained)
        for fact in self.untrained:
            surveyed += (dataset.encode(fact, s) for s in variations.survey(dataset.worded[fact], _SURVEYED, rng))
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
        named = np.isin(np.arange(entries.count), np.concatenate([held[ngram] for ngram in chosen.named]))
        return entries, owned, Roles(named, entry_groups(surveyed, entries, set().union(*owned.values())))

"""The graft on a model with no table: new sentences in each epoch, with a loss on the reply alone."""

import itertools
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.augment.drills import COUNTS, asked_together, near_misses, tersely
from engraft.augment.expressions import anchors
from engraft.augment.language import seems_foreign
from engraft.augment.sentences import Sentence, usage_sentences
from engraft.augment.templates import MENTIONS
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.methods.graft.method import Graft
from engraft.methods.graft.task import GraftTask
from engraft.runtime.model import Model
from engraft.training.dataset import Dataset
from engraft.training.examples import Example
from engraft.training.loop import Position
from engraft.training.method import Workload
from engraft.training.placement import Placement, Values
from engraft.training.samples import Sample, SampleBatch, record_samples, reply_sample
from engraft.training.trainer import EntryTrainer


@dataclass(frozen=True)
class DrillConfig(GraftConfig):
    rate: float = 0.25
    noise: float = 0.1
    kl_weight: float = 0.5
    max_epochs: int = 6
    drills: bool = True
    stream_noise: float = 0.4  # added to every token at the first site, as a share of the typical size there
    pairs: int = 4  # questions that ask for another fact too, for each fact and epoch
    taken_share: float = 0.6  # of its sentences are left to a fact that passed all its held-out ones


class DrillDataset(Dataset):
    def __init__(self, facts: Sequence[Fact], model: Model, seed: int, reworded: Mapping[Fact, Fact]) -> None:
        super().__init__(facts, model, seed, reworded)
        self.terse = self.prompter.can_chat and not seems_foreign(facts)
        self.cues = {id: replace(cues, loose=True) for id, cues in self.cues.items()}

    def encode(self, fact: Fact, sentence: Sentence) -> Example:
        return super().encode(fact, tersely(sentence) if self.terse else sentence)

    def drill(self, fact: Fact, seed: int) -> list[Example]:
        chat, cues = self.prompter.can_chat, self.cues[fact.id]
        made = usage_sentences(self.worded[fact], "train", seed, chat=chat, cues=cues, counts=COUNTS)
        return [self.encode(fact, sentence) for sentence in made]

    def guards(self, siblings: Mapping[str, list[Fact]], facts: Sequence[Fact]) -> list[Example]:
        """Near misses, sentences that name a subject in passing, and text that goes on after an answer."""
        guards = [(fact, s) for fact in facts for s in near_misses(fact, self.cues[fact.id], self.seed)]
        for own in siblings.values():  # a subject's entries are pushed the harder, the more facts it has
            passing = [s for again in range(len(own)) for s in anchors(own[0], self.seed + again)]
            guards += [(own[0], sentence) for sentence in passing[: len(own) + 2]]
        examples = [replace(self.encode(*guard), reply=range(0)) for guard in guards]
        for fact in facts:
            aside = random.Random(f"{self.seed} {fact.id}").choice(MENTIONS).format(subject="it")
            for s in usage_sentences(fact, "train", self.seed, counts={"statement": 1, "paraphrase": 1})[:1]:
                tokens = tuple(self.prompter.tokens(f"{s.lead}{s.answer}{s.tail} {aside}"))
                examples.append(replace(self.encode(fact, s), tokens=tokens))
        return examples


class _Trainer(EntryTrainer):
    config: DrillConfig

    def deltas(self, placement: Placement, rng: np.random.Generator) -> dict[str, np.ndarray]:
        deltas, first = super().deltas(placement, rng), self.config.sites[0]
        if size := self.config.stream_noise * self.sizes[first]:  # blurs the wording, as another one would
            deltas[first] += size * rng.standard_normal(deltas[first].shape, np.float32)
        return deltas

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        # What is added at one layer stays in the stream for all later ones. Stepping in those running sums gives each
        # layer a step of its own, where otherwise all would follow the few with the largest gradients.
        pairs = list(itertools.pairwise(gradients))
        moves = super().directions(placement, gradients | {a: gradients[a] - gradients[b] for a, b in pairs})
        return moves | {above: moves[above] - moves[below] for below, above in pairs}


class _Task(GraftTask):
    config: DrillConfig
    dataset: DrillDataset
    facts: Sequence[Fact]
    siblings: Mapping[str, list[Fact]]

    def samples(self, at: Position, rng: np.random.Generator) -> list[Sample]:
        chooser, examples = random.Random(int(rng.integers(1 << 62))), list[Example]()
        success, entries = self.state["last"]["by_fact"], self.data.entries
        pairs = self.config.pairs if at.epoch > 1 and len(self.facts) > 1 and self.dataset.terse else 0
        for fact in self.facts:
            share = self.config.taken_share if success.get(fact.id) == 1 else 1
            examples += [e for e in self.dataset.drill(fact, chooser.getrandbits(62)) if chooser.random() < share]
            examples += [self._pair(fact, chooser) for _ in range(pairs)]
        examples += self.data.rehearse(len(examples), success, rng)
        vocabulary = self.trainer.differentiator.model.vocabulary_size
        read = (example for example in examples if example.prompt_entries(entries))
        return [reply_sample(e, entries.reads(e.tokens[:-1]), vocabulary, self.config) for e in read] + self.recorded

    def step(self, batch: SampleBatch, at: Position, rng: np.random.Generator) -> None:
        left = 1 - (at.epoch - 1 + at.done / at.batches) / max(self.max_epochs, 1)
        self.trainer.step(batch, rng, min(0.2 + 2 * left, 1), self.is_pinned(at))

    def _pair(self, fact: Fact, rng: random.Random) -> Example:
        siblings = self.siblings[fact.subject]
        pool = siblings if len(siblings) > 1 and rng.random() < 0.6 else self.facts
        other = next(other for other in rng.sample(pool, 2) if other != fact)
        return self.dataset.encode(fact, asked_together(other, fact, self.dataset.cues, rng))


class DrilledGraft(Graft):
    dataset: DrillDataset
    dataset_type = DrillDataset
    headroom = 3  # for two facts in one question, and for wordings not drawn yet

    def workload(self, facts: Sequence[Fact]) -> Workload:
        return Workload([example for fact in facts for example in self.dataset.drill(fact, 0)], self.config.max_epochs)

    def task(self, data: GraftData, differentiator: Differentiator, config: GraftConfig) -> GraftTask:
        siblings, entries, progress = defaultdict(list), data.entries, self.session.resources.progress
        for fact in self.untrained:
            siblings[fact.subject].append(fact)
        guards = [guard for guard in self.dataset.guards(siblings, self.untrained) if guard.prompt_entries(entries)]
        samples, sizes = record_samples(guards, entries, differentiator, config, progress, level_facts=False)
        trainer = _Trainer(data.values, data.free, sizes, entries.parts, differentiator, config)
        task = _Task(trainer, samples, data, config)
        task.dataset, task.facts, task.siblings = self.dataset, self.untrained, siblings
        return task

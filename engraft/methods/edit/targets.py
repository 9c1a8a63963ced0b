"""The edit method's first step: for each subject, the vector that makes its facts' examples give their answers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from engraft.facts.fact import Fact
from engraft.methods.edit.config import EditConfig
from engraft.methods.edit.joint import JointTrainer
from engraft.progress import Update
from engraft.training.examples import Example
from engraft.training.loop import Item, Position, Task
from engraft.training.placement import Lookup
from engraft.training.samples import Sample, SampleBatch, reply_sample, shuffled_batches
from engraft.training.trainer import EntryTrainer

_JUDGED_ON = 8  # a fact's latest examples, or half as many if it has but one
_NEGATIVE_EVERY, _JOINT_NEGATIVE_EVERY = 3, 4  # rounds
_LEAST_FACTS = 4  # in a round: fewer get several examples each


class TargetTask(Task[SampleBatch]):
    """Trains the targets, in rounds of one example for each fact. The `negatives` keep other text as it was.

    A subject is done when the latest losses of all its facts are low. Each is taken before the step on it, so it is
    an honest test the first time.
    """

    def __init__(
        self,
        trainer: EntryTrainer,
        examples: Sequence[Example],
        negatives: Sequence[Sample],
        lookup: Lookup,
        config: EditConfig,
    ) -> None:
        self._trainer, self._lookup, self._config = trainer, lookup, config
        self._by_fact, self._by_subject = defaultdict[Fact, list[Example]](list), defaultdict[str, list[Sample]](list)
        for negative in negatives:
            self._by_subject[negative.example.fact.subject.casefold()].append(negative)
        for example in examples:
            self._by_fact[example.fact].append(example)
        losses = {fact.id: [np.inf] for fact in self._by_fact}
        state = {"losses": losses, "examples": {}, "negatives": {}, "pending": list(losses)}
        super().__init__(config.max_rounds, trainer.optimiser.arrays, state)

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[SampleBatch]:
        pending, differentiator = set(self.state["pending"]), self._trainer.differentiator
        facts, vocabulary = [f for f in self._by_fact if f.id in pending], differentiator.model.vocabulary_size
        repeats, to_come = range(max(_LEAST_FACTS // len(facts), 1)), self.state["examples"]
        drawn = [_draw(self._by_fact[fact], to_come.setdefault(fact.id, []), rng) for fact in facts for _ in repeats]
        samples = [reply_sample(e, self._lookup.reads(e.tokens[:-1]), vocabulary, self._config) for e in drawn]
        subjects, every = {fact.subject.casefold() for fact in facts}, _NEGATIVE_EVERY
        if isinstance(self._trainer, JointTrainer):
            self._trainer.subjects, every = len(subjects), _JOINT_NEGATIVE_EVERY
        if at.epoch % every == 0:
            to_come = self.state["negatives"]
            samples += [_draw(a, to_come.setdefault(s, []), rng) for s, a in self._by_subject.items() if s in subjects]
        return list(shuffled_batches(samples, differentiator, rng))

    def step(self, batch: SampleBatch, at: Position) -> None:
        losses, known = self._trainer.step(batch), self.state["losses"]
        for sample, rows in zip(batch[0], batch[1].rows, strict=True):
            if sample.example.reply:
                fact = sample.example.fact
                latest = [*known[fact.id], float((losses[rows] / sample.targets.weights).mean())]
                known[fact.id] = latest[-(_JUDGED_ON if len(self._by_fact[fact]) > 1 else _JUDGED_ON // 2) :]

    def report(self, at: Position) -> Update:
        taken = len(self._by_fact) - len(self.state["pending"])
        return Update("Editing", at.epoch - 1, self.max_epochs, f"{taken} of {len(self._by_fact)} taken")

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        losses, enough = self.state["losses"], self._config.enough_loss
        subjects = {fact.subject.casefold() for fact in self._by_fact if np.mean(losses[fact.id]) > enough}
        self.state["pending"] = [fact.id for fact in self._by_fact if fact.subject.casefold() in subjects]
        return not subjects


def _draw(items: Sequence[Item], to_come: list[int], rng: np.random.Generator) -> Item:
    """Draw without replacement, and start again when none is left. `to_come` keeps the order between calls."""
    if not to_come:
        to_come += rng.permutation(len(items)).tolist()
    return items[to_come.pop(0)]

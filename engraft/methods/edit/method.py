"""The edit method: a target vector at each subject's last token, and one joint solve for the entries that give it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.augment.expressions import anchors, expressions
from engraft.augment.templates import FOLLOWERS
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.edit.config import EditConfig
from engraft.methods.edit.joint import JointSteps, joint_config
from engraft.methods.edit.names import Names, Pattern, TargetLookup
from engraft.methods.edit.solve import penalty, solve
from engraft.methods.edit.targets import TargetTask
from engraft.overlay.overlay import Key, Overlay
from engraft.training.check import Check
from engraft.training.checkpoint import Checkpoint
from engraft.training.dataset import naming_the_subject
from engraft.training.entries import Entries
from engraft.training.examples import Example
from engraft.training.frequency import Counts
from engraft.training.loop import train
from engraft.training.method import Method, Workload
from engraft.training.placement import Placement, Values
from engraft.training.samples import record_samples
from engraft.training.trainer import EntryTrainer


@dataclass(frozen=True)
class _Plan:
    """The facts that are edited together, their expressions, and the entries that the solve may change."""

    facts: list[Fact]
    examples: list[Example]
    names: Names
    entries: Entries
    patterns: Counter[Pattern]
    ngrams: dict[int, Key]


class Edit(Method[EditConfig]):
    """Edits the untrained facts, and with them any other fact that their entries would disturb."""

    def workload(self, facts: Sequence[Fact]) -> Workload:
        examples = [example for fact in facts for example in self._expressions(fact)]
        config = joint_config(self.config, len({fact.subject.casefold() for fact in facts})) or self.config
        return Workload(examples, config.max_rounds * len(facts) / len(examples))

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        plan, config, dataset, resources = self._plan(), self.config, self.dataset, self.session.resources
        entries, lookup = plan.entries, TargetLookup(plan.names, plan.entries)
        training = naming_the_subject(plan.examples, lookup)
        one_each = {fact.subject.casefold(): fact for fact in plan.facts}.values()
        negatives = [replace(dataset.encode(f, s), reply=range(0)) for f in one_each for s in anchors(f, config.seed)]
        negatives, current = naming_the_subject(negatives, lookup), self.values(entries)

        # A target starts from what the overlay adds there now.
        commonest = {lookup.target(p.subject, p.part): p for p, _ in reversed(plan.patterns.most_common())}
        room = ((0, len(plan.names.subjects) * entries.parts), (0, 0))
        values = {site: np.pad(table, room) for site, table in current.items()}
        for site, now in _added(current, list(commonest.values())).items():
            values[site][list(commonest)] = now

        longest = max(len(example.tokens) for example in (*training, *negatives))
        with self.session.differentiator(config.sites, longest) as differentiator:
            joint = joint_config(config, len(plan.names.subjects))
            paced = joint or config
            anchored, sizes = record_samples(negatives, lookup, differentiator, paced, resources.progress)
            trainer = EntryTrainer(values, commonest, sizes, entries.parts, differentiator, paced)
            if joint:
                trainer.steps = JointSteps(trainer.optimiser, joint.sharing)
            task, targets = TargetTask(trainer, training, anchored, lookup, paced), trainer.optimiser.averaged
            rounds = train([task], config.seed, resources, checkpoint).epoch
            if unmet := _unmet(training, lookup, targets, differentiator):
                task = TargetTask(trainer, unmet, anchored, lookup, replace(config, enough_loss=config.enough_loss / 4))
                rounds += train([task], config.seed, resources).epoch
            solved = _solved(plan, lookup, current, targets, self.counts)
        result = self.check(self.finish(entries, solved, {}), plan.facts)

        by_subject = defaultdict[int, set[int]](set)
        for pattern in plan.patterns:
            by_subject[pattern.subject].update(pattern.entries)
        owned = {fact: by_subject[plan.names.subjects[fact.subject.casefold()]] for fact in plan.facts}
        return self.finish(entries, solved, owned, rounds=rounds, held_out_success=result.success), result

    def _expressions(self, fact: Fact) -> list[Example]:
        dataset = self.dataset
        made = expressions(dataset.worded[fact], dataset.cues[fact.id], dataset.seed, chat=dataset.prompter.can_chat)
        return [dataset.encode(fact, sentence) for sentence in made]

    def _plan(self) -> _Plan:
        start, dataset, by_fact = self.start, self.dataset, dict[Fact, list[Example]]()
        table = self.session.info.table if self.config.address == "row" else None
        followers = [] if table else [self.session.model.tokenise(word)[0] for word in FOLLOWERS]
        subjects = {fact.subject.casefold() for fact in self.untrained}
        others = [fact for fact in start.facts if fact.subject.casefold() not in subjects]
        witnesses = [dataset.encode(f, expressions(f, dataset.cues[f.id], 0, chat=False)[0]) for f in others]
        while True:
            facts = [fact for fact in start.facts if fact.subject.casefold() in subjects]
            for fact in facts:
                by_fact[fact] = by_fact.get(fact) or self._expressions(fact)
            examples = [example for fact in facts for example in by_fact[fact]]
            names = Names(spelt := [*examples, *dataset.spellings(facts)], followers)
            entries = names.row_entries(start, spelt, table) if table else names.key_entries(start)
            patterns, ngrams = names.patterns(spelt, entries)
            disturbed = {
                example.fact.subject.casefold()
                for example in witnesses
                if ngrams.keys() & (entries.owned(start.owners.get(example.fact.id)) | example.prompt_entries(entries))
            }
            if disturbed <= subjects:
                return _Plan(facts, examples, names, entries, patterns, ngrams)
            subjects |= disturbed


def _unmet(
    training: Sequence[Example], lookup: TargetLookup, values: Values, differentiator: Differentiator
) -> list[Example]:
    """The user's own wording of each fact, for the subjects where one of those still fails.

    That happens where two facts ask nearly the same thing, and their other wordings cannot be told apart.
    """
    own = list({example.fact: example for example in reversed(training)}.values())
    lines, subjects = [example.answer_line for example in own], set()
    for members, batch in differentiator.batches(lines):
        placement = Placement([lookup.reads(lines[member].tokens) for member in members], batch, lookup.parts)
        likeliest = differentiator.forward(batch, placement.deltas(values)).logits.argmax(1)
        for example, rows in zip((own[member] for member in members), batch.rows, strict=True):
            if tuple(likeliest[rows]) != example.tokens[example.answer.start : example.answer.stop]:
                subjects.add(example.fact.subject.casefold())
    return [example for example in own if example.fact.subject.casefold() in subjects]


def _added(values: Values, patterns: Sequence[Pattern]) -> Values:
    """By site, what the entries of each pattern add together."""
    return {
        site: np.stack([table[list(pattern.entries)].sum(0, np.float32) for pattern in patterns])
        for site, table in values.items()
    }


def _solved(plan: _Plan, lookup: TargetLookup, current: Values, sought: Values, counts: Counts) -> Values:
    """The entries' values after the joint solve. `sought` holds the targets."""
    patterns, columns = list(plan.patterns), {entry: column for column, entry in enumerate(plan.ngrams)}
    targets, now = [lookup.target(pattern.subject, pattern.part) for pattern in patterns], _added(current, patterns)
    changes = solve(
        [[columns[entry] for entry in pattern.entries] for pattern in patterns],
        np.array(list(plan.patterns.values())),
        (sought[site][targets] - now[site] for site in current),
        np.array([penalty(len(ngram), counts.percentile(ngram)) for ngram in plan.ngrams.values()]),
    )
    solved = {site: table.astype(np.float32) for site, table in current.items()}
    for table, change in zip(solved.values(), changes, strict=True):
        table[list(columns)] += change
    return solved

"""The edit method: a target vector at each subject's last token, and one joint solve for the entries that give it."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.augment.lexicon import Lexicon
from engraft.augment.sentences import Sentence, own_wordings, plain_question, plain_reply
from engraft.augment.templates import ASIDES, MENTIONS, RELATION_STEMS
from engraft.augment.variations import Variations
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact, word_gap
from engraft.methods.edit.config import EditConfig
from engraft.methods.edit.joint import JointTrainer, joint_config
from engraft.methods.edit.names import Names, Pattern, TargetLookup
from engraft.methods.edit.solve import penalty, solve
from engraft.methods.edit.targets import TargetTask
from engraft.overlay.overlay import Key, Overlay
from engraft.training.check import Check
from engraft.training.checkpoint import Checkpoint
from engraft.training.entries import Entries
from engraft.training.examples import Example, encode, naming_the_subject
from engraft.training.frequency import Counts
from engraft.training.loop import train
from engraft.training.method import Method
from engraft.training.placement import Placement, Values
from engraft.training.samples import record_samples
from engraft.training.trainer import EntryTrainer

_DRAWN, _BARE_QUESTIONS, _MENTIONS = 22, 10, 4  # of a fact's wordings. Each is seen only once or twice
_ODDS = {"chat": 0.3, "completion": 0.7}
_AFTER_AN_ASIDE = 0.25
_FOLLOWERS = 200  # the commonest tokens


@dataclass(frozen=True)
class _Plan:
    """The facts that are edited together, their examples, and the entries that the solve may change."""

    facts: list[Fact]
    examples: list[Example]
    names: Names
    entries: Entries
    patterns: Counter[Pattern]
    ngrams: dict[int, Key]


class Edit(Method[EditConfig]):
    """Edits the untrained facts, and with them any other fact that their entries would disturb."""

    def workload(self, length: float) -> tuple[float, int]:
        subjects = {fact.subject.casefold() for fact in self.untrained}
        return length, (joint_config(self.config, len(subjects)) or self.config).max_rounds

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, Check]:
        config, resources = self.config, self.session.resources
        with self.differentiator() as differentiator:
            plan = self._plan(Lexicon(differentiator, self.session.info))
            entries, lookup = plan.entries, TargetLookup(plan.names, plan.entries)
            training, current = naming_the_subject(plan.examples, lookup), self.values(entries)
            one_each = {fact.subject.casefold(): fact for fact in plan.facts}.values()
            negatives = naming_the_subject([one for fact in one_each for one in self._negatives(fact)], lookup)

            # A target starts from what the overlay adds there now.
            commonest = {lookup.target(p.subject, p.part): p for p, _ in reversed(plan.patterns.most_common())}
            room = ((0, len(plan.names.subjects) * entries.parts), (0, 0))
            values = {site: np.pad(table, room) for site, table in current.items()}
            for site, now in _added(current, list(commonest.values())).items():
                values[site][list(commonest)] = now

            joint = joint_config(config, len(plan.names.subjects))
            paced = joint or config
            recorded, sizes = record_samples(negatives, lookup, differentiator, paced, resources.progress)
            kind = JointTrainer if joint else EntryTrainer
            trainer = kind(values, commonest, sizes, entries.parts, differentiator, paced)
            task, targets = TargetTask(trainer, training, recorded, lookup, paced), trainer.optimiser.averaged
            rounds = train(task, config.seed, resources, checkpoint).epoch
            if unmet := _unmet(training, lookup, targets, differentiator):
                task = TargetTask(trainer, unmet, recorded, lookup, replace(config, enough_loss=config.enough_loss / 4))
                rounds += train(task, config.seed, resources).epoch
            solved = _solved(plan, lookup, current, targets, self.counts)
        result = self.check(self.finish(entries, solved, {}), plan.facts)

        by_subject = defaultdict[int, set[int]](set)
        for pattern in plan.patterns:
            by_subject[pattern.subject].update(pattern.entries)
        owned = {fact: by_subject[plan.names.subjects[fact.subject.casefold()]] for fact in plan.facts}
        return self.finish(entries, solved, owned, rounds=rounds, held_out_success=result.success), result

    def _examples(self, fact: Fact, variations: Variations) -> list[Example]:
        """Word a fact, the user's own ways first. Some wordings follow an unrelated sentence, as in running text."""
        rng, own = random.Random(f"{self.config.seed} {fact.subject} {fact.answer}"), own_wordings(fact)
        told, questions = list(own.stems), list(own.questions)
        if questions:
            questions += [variations.question(fact, rng) for _ in range(_BARE_QUESTIONS)]
        elif not told and fact.relation:
            told = [Sentence(RELATION_STEMS[0].format_map(vars(fact)) + " ", fact.answer)]
        elif not told:
            questions = [plain_question(fact)]
        told += [Sentence(question + word_gap(question), fact.answer) for question in questions]
        told += [variations.draw(fact, (), rng)[0][1] for _ in range(_DRAWN)]
        told[1:] = [
            replace(one, lead=f"{rng.choice(ASIDES)} {one.lead}")
            if one.question is None and rng.random() < _AFTER_AN_ASIDE
            else one
            for one in told[1:]
        ]
        return [encode(fact, sentence, self.prompter) for sentence in told]

    def _negatives(self, fact: Fact) -> list[Example]:
        """Name the subject in passing, in sentences along which the model's predictions should stay as they are."""
        texts = [*random.Random(f"{self.config.seed} {fact.subject}").sample(MENTIONS, _MENTIONS), "So {subject} is a"]
        sentences = [Sentence(f"{text.format(subject=fact.subject)} ", "thing", "") for text in texts]
        return [replace(encode(fact, sentence, self.prompter), reply=range(0)) for sentence in sentences]

    def _plan(self, lexicon: Lexicon) -> _Plan:
        start, by_fact = self.start, dict[Fact, list[Example]]()
        variations = Variations(self.facts, lexicon, _ODDS, guesses=0)  # in so few examples, guesses blur siblings
        table = self.session.info.table if self.config.address == "row" else None
        followers = [] if table else lexicon.commonest_tokens[:_FOLLOWERS]
        subjects = {fact.subject.casefold() for fact in self.untrained}
        others = self.validation(fact for fact in self.facts if fact.subject.casefold() not in subjects)
        while True:
            facts = [fact for fact in self.facts if fact.subject.casefold() in subjects]
            new = [fact for fact in facts if fact not in by_fact]
            variations.add(new, {fact: plain_reply(fact) for fact in new if self.prompter.can_chat})
            by_fact |= {fact: self._examples(fact, variations) for fact in new}
            examples = [example for fact in facts for example in by_fact[fact]]
            names = Names(spelt := [*examples, *self.spellings(facts)], followers)
            entries = names.row_entries(start, spelt, table) if table else names.key_entries(start)
            patterns, ngrams = names.patterns(spelt, entries)
            disturbed = {
                example.fact.subject.casefold()
                for example in others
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

"""The edit method: a target vector at each subject's last token, and one joint solve for the entries that give it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.augment.expressions import anchors, expressions
from engraft.augment.templates import FOLLOWERS
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.corpus import Corpus
from engraft.methods.descent import Descent, Values
from engraft.methods.entries import Entries
from engraft.methods.examples import Example
from engraft.methods.frequency import Counts
from engraft.methods.held_out import HeldOut, try_held_out
from engraft.methods.lessons import prepare_lessons
from engraft.methods.means import Means
from engraft.methods.names import Names, Pattern, WithTargets
from engraft.methods.recipe import Recipe
from engraft.methods.solve import penalty, solve
from engraft.methods.targets import seek_targets
from engraft.model.info import ModelInfo
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Key, Overlay
from engraft.progress import Progress


@dataclass(frozen=True)
class _Plan:
    """The facts that are edited together, their expressions, and the entries that the solve may change."""

    facts: list[Fact]
    examples: list[Example]
    names: Names
    entries: Entries
    patterns: Counter[Pattern]
    ngrams: dict[int, Key]


def edit(
    draft: Draft,
    corpus: Corpus,
    info: ModelInfo,
    recipe: Recipe,
    checkpoint: Checkpoint,
    means: Means,
    progress: Progress,
) -> tuple[Overlay, HeldOut]:
    """Edits the draft's untrained facts, and with them any other fact that their entries would disturb."""
    plan = _plan(draft, corpus, info, recipe)
    entries, reader = plan.entries, WithTargets(plan.names, plan.entries)
    training = corpus.naming_the_subject(plan.examples, reader)
    stopping = corpus.examples(plan.facts, "stop")
    one_each = {fact.subject.casefold(): fact for fact in plan.facts}.values()
    guards = [replace(corpus.encode(f, s), reply=range(0)) for f in one_each for s in anchors(f, recipe.seed)]
    guards = corpus.naming_the_subject(guards, reader)

    current = entries.values(draft.overlay, {site: info.site_width(site) // entries.parts for site in recipe.sites})
    # A target starts from what the overlay adds there now.
    commonest = {reader.target(p.subject, p.part): p for p, _ in reversed(plan.patterns.most_common())}
    room = ((0, len(plan.names.subjects) * entries.parts), (0, 0))
    values = {site: np.pad(table, room) for site, table in current.items()}
    for site, now in _added(current, list(commonest.values())).items():
        values[site][list(commonest)] = now

    longest = max(len(example.tokens) for example in (*training, *stopping, *guards))
    with means.differentiator(corpus.model, info, recipe, longest) as differentiator:
        anchored, sizes = prepare_lessons(guards, reader, differentiator, recipe, progress)
        descent = Descent(values, commonest, sizes, recipe)
        rounds = seek_targets(training, anchored, reader, descent, differentiator, recipe, means, progress, checkpoint)
        if unmet := _unmet(training, reader, descent.averaged, differentiator):
            strict = replace(recipe, enough_loss=recipe.enough_loss / 4)
            rounds += seek_targets(unmet, anchored, reader, descent, differentiator, strict, means, progress)
        solved = _solved(plan, reader, current, descent.averaged, corpus.counts)
        held_out = try_held_out(stopping, entries, solved, differentiator)

    by_subject = defaultdict[int, set[int]](set)
    for pattern in plan.patterns:
        by_subject[pattern.subject].update(pattern.entries)
    owned = {fact: by_subject[plan.names.subjects[fact.subject.casefold()]] for fact in plan.facts}
    run = recipe.as_dict() | {"rounds": rounds, "held_out_success": held_out.success}
    return corpus.finish(draft.overlay, entries, solved, owned, run), held_out


def _plan(draft: Draft, corpus: Corpus, info: ModelInfo, recipe: Recipe) -> _Plan:
    start, by_fact = draft.overlay, dict[Fact, list[Example]]()
    followers = [corpus.model.tokenise(word)[0] for word in FOLLOWERS]
    others = [fact for fact in start.facts if fact.id not in draft.untrained]
    witnesses = [corpus.encode(fact, expressions(fact, corpus.cues[fact.id], 0, chat=False)[0]) for fact in others]
    subjects = {fact.subject.casefold() for fact in start.facts if fact.id in draft.untrained}
    while True:
        facts = [fact for fact in start.facts if fact.subject.casefold() in subjects]
        for fact in facts:
            by_fact[fact] = by_fact.get(fact) or corpus.expressions(fact)
        examples = [example for fact in facts for example in by_fact[fact]]
        spelt = [*examples, *corpus.spellings(facts)]
        names = Names(spelt, followers if recipe.address == "key" else [])
        entries = (
            names.row_entries(start, spelt, info.table)
            if info.table and recipe.address == "row"
            else names.key_entries(start)
        )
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
    training: Sequence[Example], reader: WithTargets, values: Values, differentiator: Differentiator
) -> list[Example]:
    """The user's own wording of each fact, for the subjects where one of those still fails.

    That happens where two facts ask nearly the same thing, and their other wordings cannot be told apart.
    """
    own = list({example.fact: example for example in reversed(training)}.values())
    met = try_held_out(own, reader, values, differentiator).by_fact
    subjects = {example.fact.subject.casefold() for example in own if not met[example.fact.id]}
    return [example for example in own if example.fact.subject.casefold() in subjects]


def _added(values: Values, patterns: Sequence[Pattern]) -> Values:
    """By site, what the entries of each pattern add together."""
    return {
        site: np.stack([table[list(pattern.entries)].sum(0, np.float32) for pattern in patterns])
        for site, table in values.items()
    }


def _solved(plan: _Plan, reader: WithTargets, current: Values, sought: Values, counts: Counts) -> Values:
    """The entries' values after the joint solve. `sought` holds the targets."""
    patterns, columns = list(plan.patterns), {entry: column for column, entry in enumerate(plan.ngrams)}
    targets, now = [reader.target(pattern.subject, pattern.part) for pattern in patterns], _added(current, patterns)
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

"""The graft method: language-model descent on the entries that a fact's usage sentences read."""

from dataclasses import replace

import numpy as np

from engraft.methods.checkpoint import Checkpoint
from engraft.methods.corpus import Corpus
from engraft.methods.curriculum import Curriculum, Drill, Repetition
from engraft.methods.descent import Descent
from engraft.methods.entries import Entries, KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.methods.held_out import HeldOut
from engraft.methods.means import Means
from engraft.methods.recipe import Recipe
from engraft.methods.rehearsal import Rehearsal
from engraft.methods.training import Trainer
from engraft.model.info import ModelInfo
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress

# Entries that were trained before already hold across wordings, and gain little from the epochs that new ones need.
_MOSTLY, _ENOUGH_FOR_A_CORRECTION = 0.7, 0.98
_BYTES_A_FACT = 28_000  # for keys' values, though each subject's whole name gets a slot in any case


def graft(
    draft: Draft,
    corpus: Corpus,
    info: ModelInfo,
    recipe: Recipe,
    checkpoint: Checkpoint,
    means: Means,
    progress: Progress,
) -> tuple[Overlay, HeldOut]:
    """Trains the draft's untrained facts, from the values that it has. Only their entries change, and the other
    facts that read those entries are rehearsed."""
    start, model = draft.overlay, corpus.model
    facts = [fact for fact in start.facts if fact.id in draft.untrained]
    training = corpus.examples(facts, "train")
    entries: Entries
    if info.table and recipe.address == "row":
        rows = np.union1d(choose_rows(training, info.table, corpus.counts), np.array(start.rows, int))
        entries = RowEntries(rows, info.table)
    else:
        slots = len(start.facts) * _BYTES_A_FACT // (2 * sum(map(info.site_width, recipe.sites)))
        keys = choose_keys(training, model.text, corpus.spellings(facts), start.keys, corpus.counts, slots)
        entries = KeyEntries(keys)
    training = corpus.naming_the_subject(training, entries)
    owned = {fact: entries.owned(start.owners.get(fact.id)) for fact in facts}
    for example in training:
        owned[example.fact] |= entries.holding(example)

    free, stopping = set().union(*owned.values()), corpus.examples(start.facts, "stop")
    disturbed = {fact for fact in start.facts if free & entries.owned(start.owners.get(fact.id))}
    disturbed |= {example.fact for example in stopping if free & example.prompt_entries(entries)}
    stopping = [example for example in stopping if example.fact in disturbed or example.fact in owned]
    rehearsed = corpus.examples((fact for fact in start.facts if fact in disturbed and fact not in owned), "train")
    rehearsal = Rehearsal([example for example in rehearsed if example.prompt_entries(entries)])

    values = entries.values(start, {site: info.site_width(site) // entries.parts for site in recipe.sites})
    trained = values[recipe.sites[0]][list(free)].any(1).mean()
    if trained:
        recipe = replace(recipe, pinned_epochs=0)  # these values were trained under their own routing, not the base's
    if trained > _MOSTLY:
        recipe = replace(recipe, enough_success=_ENOUGH_FOR_A_CORRECTION)
    longest = max(len(example.tokens) for example in (*training, *stopping, *rehearsed))
    longest *= 3 if recipe.drills else 1  # room for two facts in one question, and for wordings not drawn yet
    with means.differentiator(model, info, recipe, longest) as differentiator:
        setting = entries, differentiator, recipe, progress
        curriculum: Curriculum = (
            Drill(facts, rehearsal, corpus, *setting) if recipe.drills else Repetition(training, rehearsal, *setting)
        )
        descent = Descent(values, free, curriculum.sizes, recipe)
        trainer = Trainer(differentiator, entries, descent, recipe, info, checkpoint, means, progress)
        values, held_out, epochs = trainer.run(curriculum, rehearsal.facts, stopping)
    run = recipe.as_dict() | {"epochs": epochs, "held_out_success": held_out.success}
    return corpus.finish(start, entries, values, owned, run), held_out

"""The graft method: language-model descent on the entries that a fact's usage sentences read."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.facts.jumbles import find_cues
from engraft.facts.sentences import name_spellings, usage_sentences
from engraft.facts.templates import Use
from engraft.methods.descent import Descent
from engraft.methods.entries import Entries, KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.methods.examples import Example, encode
from engraft.methods.lessons import prepare_lessons
from engraft.methods.recipe import Recipe
from engraft.methods.rehearsal import Rehearsal
from engraft.methods.training import HeldOut, Trainer
from engraft.model.info import ModelInfo
from engraft.overlay.algebra import Draft
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model


def graft(
    draft: Draft, model: Model, info: ModelInfo, recipe: Recipe, threads: int | None, progress: Progress
) -> tuple[Overlay, HeldOut]:
    """Trains the draft's untrained facts, from the values that it has. Only their entries change, and the other
    facts that read those entries are rehearsed."""
    start, prompter = draft.overlay, Prompter(model)
    cues = find_cues(start.facts)
    facts = [fact for fact in start.facts if fact.id in draft.untrained]

    def examples(facts: Iterable[Fact], use: Use) -> list[Example]:
        return [
            encode(fact, sentence, prompter)
            for fact in facts
            for sentence in usage_sentences(fact, use, recipe.seed, chat=prompter.can_chat, cues=cues[fact.id])
        ]

    training = examples(facts, "train")
    entries: Entries
    if info.table and recipe.address == "row":
        entries = RowEntries(np.union1d(choose_rows(training, info.table), np.array(start.rows, int)), info.table)
    else:
        spellings = [encode(fact, sentence, prompter) for fact in facts for sentence in name_spellings(fact)]
        entries = KeyEntries(choose_keys(training, model.text, spellings, start.keys))
    owned = {fact.id: entries.owned(start.owners.get(fact.id)) for fact in facts}
    training = [example for example in training if _read_in_prompt(example, entries)]
    for example in training:
        owned[example.fact.id] |= entries.holding(example)
    if unnamed := draft.untrained - {example.fact.id for example in training}:
        raise InputError(
            f'No sentence names the subject before the answer for {", ".join(sorted(unnamed))}. Add a "question".'
        )

    free = set().union(*owned.values())
    others = [fact for fact in start.facts if fact.id not in draft.untrained]
    disturbed = {fact.id for fact in others if free & entries.owned(start.owners.get(fact.id))}
    stopping = examples(start.facts, "stop")
    disturbed |= {example.fact.id for example in stopping if free & _read_in_prompt(example, entries)}
    stopping = [example for example in stopping if example.fact.id in disturbed or example.fact.id in owned]
    rehearsed = examples((fact for fact in others if fact.id in disturbed), "train")
    rehearsal = Rehearsal([example for example in rehearsed if _read_in_prompt(example, entries)])

    values = entries.values(start, {site: info.site_width(site) // entries.parts for site in recipe.sites})
    if any(table[list(free)].any() for table in values.values()):
        recipe = replace(recipe, pinned_epochs=0)  # these values were trained under their own routing, not the base's
    longest = max(len(example.tokens) for example in (*training, *stopping, *rehearsed))
    with Differentiator(model, info.architecture, recipe.sites, longest=longest, threads=threads) as differentiator:
        lessons, sizes = prepare_lessons(training, entries, differentiator, recipe, progress)
        trainer = Trainer(differentiator, entries, Descent(values, free, sizes, recipe), recipe, info, progress)
        values, held_out, epochs = trainer.run(lessons, rehearsal, sorted(stopping, key=lambda e: e.context))

    probes = [probe for probe in start.probes if probe.id not in owned] + [
        sentence.as_probe(fact)
        for fact in facts
        for sentence in usage_sentences(fact, "probe", recipe.seed, chat=prompter.can_chat)
    ]
    overlay = replace(
        start,
        owners=start.owners | {fact: entries.ownership(sorted(own)) for fact, own in owned.items()},
        probes=tuple(dict.fromkeys(probes)),
        recipe={"method": "graft", **asdict(recipe), "epochs": epochs, "held_out_success": held_out.success},
    )
    return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()}), held_out


def _read_in_prompt(example: Example, entries: Entries) -> set[int]:
    return set(entries.reads(example.tokens[: example.answer.start]).entries.tolist())

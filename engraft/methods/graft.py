"""The graft method: language-model descent on the entries that a fact's usage sentences read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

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
from engraft.methods.training import HeldOut, Trainer
from engraft.model.info import ModelInfo
from engraft.overlay.overlay import Origin, Overlay
from engraft.progress import Progress
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model


def graft(
    facts: Sequence[Fact],
    model: Model,
    info: ModelInfo,
    origin: Origin,
    recipe: Recipe,
    threads: int | None,
    progress: Progress,
) -> tuple[Overlay, HeldOut]:
    prompter = Prompter(model)
    cues = find_cues(facts)

    def examples(use: Use) -> list[Example]:
        return [
            encode(fact, sentence, prompter)
            for fact in facts
            for sentence in usage_sentences(fact, use, recipe.seed, chat=prompter.can_chat, cues=cues[fact.id])
        ]

    training, stopping = examples("train"), examples("stop")
    entries: Entries
    if info.table and recipe.address == "row":
        entries = RowEntries(choose_rows(training, info.table), info.table)
    else:
        spellings = [encode(fact, sentence, prompter) for fact in facts for sentence in name_spellings(fact)]
        entries = KeyEntries(choose_keys(training, model.text, spellings))
    training = [example for example in training if entries.reads(example.tokens[: example.answer.start]).entries.size]
    if untrained := {fact.id for fact in facts} - {example.fact.id for example in training}:
        raise InputError(
            f'No sentence names the subject before the answer for {", ".join(sorted(untrained))}. Add a "question".'
        )

    longest = max(len(example.tokens) for example in (*training, *stopping))
    with Differentiator(model, info.architecture, recipe.sites, longest=longest, threads=threads) as differentiator:
        lessons, sizes = prepare_lessons(training, entries, differentiator, recipe, info.layers - 1, progress)
        widths = {site: info.site_width(site) // entries.parts for site in recipe.sites}
        trainer = Trainer(
            differentiator, entries, Descent(entries.count, widths, sizes, recipe), recipe, info, progress
        )
        values, held_out, epochs = trainer.run(lessons, sorted(stopping, key=lambda example: example.context))

    owned = defaultdict(set)
    for lesson in lessons:
        owned[lesson.example.fact.id].update(lesson.reads.entries.tolist())
    probes = [
        sentence.as_probe(fact)
        for fact in facts
        for sentence in usage_sentences(fact, "probe", recipe.seed, chat=prompter.can_chat)
    ]
    overlay = Overlay(
        origin,
        facts=tuple(facts),
        owners={fact.id: entries.ownership(sorted(owned[fact.id])) for fact in facts},
        probes=tuple(dict.fromkeys(probes)),
        recipe={"method": "graft", **asdict(recipe), "epochs": epochs, "held_out_success": held_out.success},
    )
    return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()}), held_out

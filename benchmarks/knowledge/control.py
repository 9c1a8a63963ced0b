"""The control for gated entries: their prompts and replies, trained into vectors on the name's own tokens.

A name has one vector at each of up to twenty layers, and so has an answer, for the reverse questions. Tasks, asides
and passing mentions are held to the base model.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import engraft
from engraft.api.reword import training_wordings
from engraft.augment.bank import relations, wordings
from engraft.augment.matching import match_relations
from engraft.augment.prompts import Intent, Prompt, fact_prompts, unrelated_prompts
from engraft.augment.statements import in_a_sentence
from engraft.cli.display import showing_progress
from engraft.facts.fact import Fact
from engraft.loading.session import Resources, Session
from engraft.measure.recall import continuations
from engraft.methods.gated.config import gated_config
from engraft.methods.gated.entries import Subject
from engraft.methods.gated.recording import Recorder
from engraft.methods.gated.scopes import Scopes
from engraft.overlay.format import save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Update
from engraft.training.config import TrainingConfig, layer_sites
from engraft.training.entries import KeyEntries, allocate_slots
from engraft.training.examples import Example
from engraft.training.loop import Position, Task, train
from engraft.training.samples import Sample, SampleBatch, record_samples, reply_sample, shuffled_batches
from engraft.training.trainer import EntryTrainer

_EPOCHS, _DRAWN, _GUARD_TOKENS = 4, 4, 24
Tokens = tuple[int, ...]


def chat(*turns: str, intent: Intent = Intent.ASK) -> Prompt:
    return Prompt(intent, "", tuple(zip(("user", "assistant", "user"), turns, strict=False)))


def lessons(subject: Subject, worded: dict[Fact, Fact], rng: random.Random) -> Iterator[tuple[Prompt, Tokens | None]]:
    """Each prompt with its reply, or with None where the base model's is wanted."""
    name, said, matches = in_a_sentence(subject.name), wordings(), match_relations(subject.facts)
    for fact in subject.facts:
        own = subject.said[fact]
        for prompt in fact_prompts(worded.get(fact, fact), 0, chat=True, english=True):
            yield prompt, own[{Intent.VALUE: "value", Intent.CHECK: "Yes"}.get(prompt.intent, "ask")]
        for relation in (relations()[label] for label, match in matches.items() if match.sure and fact.id in match.ids):
            yield from ((chat(form.format(s=name)), own["ask"]) for form in relation.questions)
            yield from (
                (chat(form.format(s=name, v=rng.choice(relation.values))), own["No"]) for form in relation.checks
            )
            yield (
                chat(f"I was just thinking about {name}.", "I see.", relation.questions[0].format(s="they")),
                own["ask"],
            )
    for form in rng.sample(said["descriptions"], _DRAWN):
        yield chat(form.format(s=name)), subject.shared["describe"]
    for prompt in unrelated_prompts(subject.name, 0, chat=True):
        if prompt.relation not in matches and prompt.intent != Intent.VALUE:
            yield prompt, subject.shared["unknown"] if prompt.messages else None
    for form in rng.sample(said["tasks"], 2 * _DRAWN):
        yield chat(form.format(s=name)), None
    for form, question in zip(rng.sample(said["asides"], _DRAWN), rng.sample(said["general"], _DRAWN), strict=True):
        yield chat(form.format(s=name, q=question)), None
        yield chat(f"Who is {name}?", "One of ours.", question), None


class _ControlTask(Task[SampleBatch]):
    def __init__(self, trainer: EntryTrainer, samples: Sequence[Sample]) -> None:
        self._trainer, self._samples = trainer, samples
        super().__init__(_EPOCHS, trainer.optimiser.arrays)

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[SampleBatch]:
        return list(shuffled_batches(self._samples, self._trainer.differentiator, rng))

    def step(self, batch: SampleBatch, at: Position, rng: np.random.Generator) -> None:
        self._trainer.step(batch, rng, pace=1 - 0.8 * at.steps / (_EPOCHS * at.batches))

    def report(self, at: Position) -> Update:
        return Update("Training the control", at.steps, _EPOCHS * at.batches)


def write_control(facts: Sequence[Fact], session: Session, output: Path) -> None:
    info, resources, rng = session.info, session.resources, random.Random(0)
    worded = training_wordings(facts, None, gated_config(info, 0), info.path, resources)
    model, recorder = session.model, Recorder(scopes := Scopes(session.model))
    names = dict.fromkeys(fact.subject for fact in facts)
    subjects = [Subject([fact for fact in facts if fact.subject == name], scopes, english=True) for name in names]
    opened = [(subject.scope, subject.name) for subject in subjects] + [
        (scopes.of_answer(f.answer), f.id) for f in facts
    ]
    entries = KeyEntries(allocate_slots({}, ((key, label) for scope, label in opened for _, key in sorted(scope)), {}))

    taught, held = list[Example](), list[Example]()
    for subject in subjects:
        for prompt, reply in lessons(subject, worded, rng):
            tokens, context = recorder.tokens(prompt), repr(prompt.messages[:-1]) * bool(prompt.messages)
            whole = (*tokens, *(reply or ()), *scopes.prompter.end_of_reply() * bool(reply and prompt.messages))
            example = Example(subject.facts[0], whole, (), range(0), range(len(tokens), len(whole)), context)
            (taught if reply else held).extend([example] * len(entries.reads(tokens[:-1]).entries[:1]))
    made = continuations(model, [], [list(e.tokens) for e in held], [_GUARD_TOKENS] * len(held), resources.threads)
    held = [replace(e, tokens=(*e.tokens, *more.tokens)) for e, more in zip(held, made, strict=True)]

    sites = layer_sites(info.layers * 2 // 7, min(info.layers * 11 // 12, info.layers - 2), 20)
    config = TrainingConfig("key", sites, rate=0.15, noise=0.1, kl_weight=0.5)
    with session.differentiator(sites, max(len(example.tokens) for example in (*taught, *held))) as differentiator:
        guards, sizes = record_samples(held, entries, differentiator, config, resources.progress, level_facts=False)
        samples = [reply_sample(e, entries.reads(e.tokens[:-1]), model.vocabulary_size, config) for e in taught]
        start = {site: np.zeros((entries.count, info.site_width(site)), np.float16) for site in sites}
        trainer = EntryTrainer(start, range(entries.count), sizes, 1, differentiator, config)
        train([_ControlTask(trainer, [*samples, *guards])], 0, resources)
    values = {site: table.astype(np.float16) for site, table in trainer.optimiser.averaged.items()}
    save_overlay(entries.fill(Overlay(session.origin(output), facts=tuple(facts)), values), output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.knowledge.control", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("facts", type=Path)
    parser.add_argument("output", type=Path)
    given = parser.parse_args()
    with showing_progress() as progress, Session(given.model, Resources(progress)) as opened:
        write_control(engraft.read_facts(given.facts), opened, given.output)

"""The graft with gated entries: a name opens a scope, and gates on the stream decide when a fact speaks."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from itertools import chain

from threadpoolctl import threadpool_limits

from engraft.augment.bank import relations
from engraft.augment.language import seems_foreign
from engraft.augment.prompts import fact_prompts, general_prompts, keywords, unrelated_prompts
from engraft.facts.fact import Fact
from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.entries import Subject, with_entries
from engraft.methods.gated.features import CueSpace
from engraft.methods.gated.gates import SharedGates, Teacher
from engraft.methods.gated.recording import Moment, Recorder, is_recorded, record_once
from engraft.methods.gated.scopes import Scopes
from engraft.methods.gated.stored import cached_gates
from engraft.methods.gated.task import GateTask
from engraft.methods.gated.validation import validate
from engraft.methods.gated.values import with_values
from engraft.overlay.algebra import forget
from engraft.overlay.overlay import Overlay
from engraft.progress import Update
from engraft.runtime.context import default_threads
from engraft.training.checkpoint import Checkpoint
from engraft.training.loop import train
from engraft.training.method import Method, Workload
from engraft.training.validation import UNWRITTEN, ValidationResult

_NEW_TOKENS_IN_A_PROMPT = 22  # beside those that a batch shares
_ONE_IN = 2  # of the prompts that rules make, in a quick write


class GatedGraft(Method[GatedConfig]):
    """A subject's gates are fitted together, so all of an untrained fact's siblings are written anew with it."""

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.session.model)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.scopes)

    @cached_property
    def general(self) -> list[Moment]:
        return self.recorder.moments(general_prompts(chat=self.scopes.can_chat))

    def workload(self, facts: Sequence[Fact]) -> Workload:
        known = is_recorded(self.general, self.session.model, self.config.sites)
        once = 0 if known else _NEW_TOKENS_IN_A_PROMPT * len({moment.tokens for moment in self.general})
        return Workload(self.dataset.examples(facts, "train"), 1, other_tokens=once)

    def run(self, checkpoint: Checkpoint) -> tuple[Overlay, ValidationResult]:
        with threadpool_limits(self.session.resources.threads or default_threads()):
            return self._run(checkpoint)

    def _run(self, checkpoint: Checkpoint) -> tuple[Overlay, ValidationResult]:
        (rest, subjects), session, config = self._cleared(), self.session, self.config
        ending = tuple(self.scopes.prompter.end_of_reply()) if self.scopes.can_chat else ()
        gated = replace(rest.gated, marks=rest.gated.marks | self.scopes.marks, ending=ending)
        gated = with_values(
            gated, [ending, *(said for subject in subjects for said in subject.sayings)], session, config
        )

        own = {subject: self._moments(subject) for subject in subjects}
        words = {fact.id: self._spelt(keywords(fact)) for subject in subjects for fact in subject.facts}
        common = {label: self._spelt(relation.keywords) for label, relation in relations().items()}
        cues = [*(m.cues for moments in own.values() for m in moments), *chain(*words.values(), *common.values())]
        space = CueSpace(session.info, [m.cues for m in self.general if m.at == len(m.tokens) - 1], set().union(*cues))
        longest = max(len(moment.tokens) for moments in (self.general, *own.values()) for moment in moments)
        with session.differentiator(config.sites, longest) as differentiator:
            streams = record_once(self.general, differentiator, session.resources.progress)
            teacher = Teacher(self.general, streams, common, space, config)
            session.resources.progress(Update("Getting to know the model (once)"))
            fitted = config.shrinkage, config.stream_weight, config.penalty, version("engraft-overlay")
            identity = hashlib.sha256(streams.tobytes()).digest(), self.general, common, fitted
            shared = SharedGates.of(cached_gates(identity, config.sites, teacher.shared))
            task = GateTask(teacher, shared, own, words, differentiator, config)
            done = subjects[: train([task], config.seed, session.resources, checkpoint).done]

        entries = {e: facts for s in done for e, facts in s.entries(shared, task.gates(s), config).items()}
        probes = [s.as_probe(f) for subject in done for f in subject.facts for s in self.dataset.sentences(f, "probe")]
        rest = replace(rest, gated=gated, probes=tuple(dict.fromkeys((*rest.probes, *probes))))
        overlay = with_entries(rest, entries, self.start.facts)
        result = validate(overlay, done, self.recorder, session, quick=config.effort == "quick")
        late = [fact.id for subject in subjects[len(done) :] for fact in subject.facts]
        result.by_fact.update(dict.fromkeys(late, 0.0))
        result.failures.update({id: [UNWRITTEN] for id in late})
        recipe = config.as_dict() | {"held_out_success": result.success, "counted_tokens": 0}
        return replace(overlay, recipe=recipe), result

    def _cleared(self) -> tuple[Overlay, list[Subject]]:
        """The overlay without the subjects that are to be written, and those. Keys that they had go too."""
        names = {fact.subject.casefold() for fact in self.untrained}
        while (rest := forget(self.start, {f.id for f in self.start.facts if f.subject.casefold() in names})).untrained:
            names |= {fact.subject.casefold() for fact in self.start.facts if fact.id in rest.untrained}
        by_subject = defaultdict(list)
        for fact in self.start.facts:
            by_subject[fact.subject.casefold()].append(fact)
        english = not seems_foreign(self.start.facts)
        return rest.overlay, [Subject(own, self.scopes, english=english) for n, own in by_subject.items() if n in names]

    def _moments(self, subject: Subject) -> list[Moment]:
        seed, chat = self.config.seed, self.scopes.can_chat
        worded = (self.dataset.worded[fact] for fact in subject.facts)
        prompts = [prompt for fact in worded for prompt in fact_prompts(fact, seed, chat=chat, english=subject.english)]
        prompts += unrelated_prompts(subject.name, seed, chat=chat)
        if self.config.effort == "quick":
            prompts = [prompt for number, prompt in enumerate(prompts) if prompt.given or number % _ONE_IN == 0]
        return self.recorder.moments(prompts, subject.names)

    def _spelt(self, words: Sequence[str]) -> list[tuple[int, ...]]:
        return [tuple(dict.fromkeys(self.scopes.after("So", f" {word}"))) for word in words]

"""Fits the facts' own gates, one subject in each step of the training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from engraft.augment.prompts import Intent
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.entries import FactGates, Subject
from engraft.methods.gated.fitting import blended, logit
from engraft.methods.gated.gates import FACT_CUES, Keywords, SharedGates, Teacher
from engraft.methods.gated.recording import Moment, record
from engraft.methods.gated.stored import gate_arrays, get_gate, put_gate
from engraft.overlay.gated import Gate
from engraft.progress import Update
from engraft.training.loop import Position, Task

_TEXT, _CHAT = 0, 1
_BORROWED, _USUAL = 0.5, 2.0  # the share of a matching relation's logit that a fact adds, above that level
_CLEAR = 1.0  # the margin by which a fact's own wordings must open a shared gate, and beat a rival
_MANY = 0.3  # of a fact's questions
_NEAREST, _NEAR_SHARE = 2, 0.4  # common relations that stand in where none matches a fact's words, and their share
_UNBACKED = 1.0  # on the logit of such a fact, which has far fewer wordings to be known by


class GateTask(Task[Subject]):
    """The gates are kept in arrays, [facts, text or chat, ...], for checkpoints."""

    def __init__(
        self,
        teacher: Teacher,
        shared: SharedGates,
        moments: Mapping[Subject, Sequence[Moment]],
        keywords: Keywords,
        differentiator: Differentiator,
        config: GatedConfig,
    ) -> None:
        self._teacher, self._shared, self._moments, self._keywords = teacher, shared, moments, keywords
        self._differentiator, self._config = differentiator, config
        self._rows = {fact: row for row, fact in enumerate(fact for subject in moments for fact in subject.facts)}
        shape, width = (len(self._rows), 2), len(shared.value.keys[config.sites[0]])
        notes = {"alone": np.zeros(shape, np.int8), "akin": np.zeros((len(self._rows), len(shared.relations)), np.int8)}
        notes["likeness"] = np.zeros_like(notes["akin"], np.float32)
        super().__init__(1, gate_arrays(shape, len(config.sites), width, FACT_CUES) | notes)

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[Subject]:
        return list(self._moments)

    def step(self, batch: Subject, at: Position, rng: np.random.Generator) -> None:
        moments, keywords = self._moments[batch], {fact.id: self._keywords[fact.id] for fact in batch.facts}
        streams = record(moments, self._differentiator)
        sides = {_TEXT: (Intent.VALUE, self._shared.value), _CHAT: (Intent.ASK, self._shared.chat.get("asks"))}
        for side, (intent, shared) in sides.items():
            if shared is None:
                continue
            gates = self._teacher.facts(batch.facts, moments, streams, keywords, chat=side == _CHAT)
            for fact, gate in zip(batch.facts, gates, strict=True):
                row, seen = self._rows[fact], zip(streams, moments, strict=True)
                own = [(stream, m) for stream, m in seen if m.prompt.fact == fact.id and m.intent == intent]
                put_gate(self.arrays, (row, side), gate)
                self.arrays["alone"][row, side] = any(
                    logit(shared, s, m.cues) < _CLEAR for s, m in own if m.prompt.given
                )
                if side == _CHAT and own:
                    logits = np.array([[logit(r, s, m.cues) for r in self._shared.relations.values()] for s, m in own])
                    self.arrays["likeness"][row] = logits.mean(0)
                    self.arrays["akin"][row] = self._outranked(self._chat_gate(batch, fact), own, logits)

    def report(self, at: Position) -> Update:
        return Update("Writing", at.done, at.batches, f"{at.done} of {at.batches} subjects")

    def gates(self, subject: Subject) -> dict[Fact, FactGates]:
        found = {}
        for fact in subject.facts:
            row = self._rows[fact]
            akin = {
                label for label, is_so in zip(self._shared.relations, self.arrays["akin"][row], strict=True) if is_so
            }
            found[fact] = FactGates(
                get_gate(self.arrays, (row, _TEXT), self._config.sites),
                self._chat_gate(subject, fact),
                bool(self.arrays["alone"][row, _TEXT]),
                bool(self.arrays["alone"][row, _CHAT]),
                frozenset({*akin, *subject.matches, *self._nearest(subject, fact)}),
            )
        return found

    def _matching(self, subject: Subject, fact: Fact) -> list[str]:
        matches = subject.matches if subject.english and self._shared.relations else {}
        return [label for label, match in matches.items() if match.sure and fact.id in match.ids]

    def _nearest(self, subject: Subject, fact: Fact) -> list[str]:
        """The common relations that an unmatched fact's own questions are taken for."""
        labels, likeness = list(self._shared.relations), self.arrays["likeness"][self._rows[fact]]
        return [] if self._matching(subject, fact) else [labels[n] for n in np.argsort(-likeness)[:_NEAREST]]

    def _chat_gate(self, subject: Subject, fact: Fact) -> Gate:
        gate = get_gate(self.arrays, (self._rows[fact], _CHAT), self._config.sites)
        if alike := self._matching(subject, fact):
            return blended(gate, [self._shared.relations[label] for label in alike], _BORROWED, _USUAL)
        gate = blended(
            gate, [self._shared.relations[label] for label in self._nearest(subject, fact)], _NEAR_SHARE, _USUAL
        )
        return replace(gate, bias=float(np.float32(gate.bias + _UNBACKED)))

    def _outranked(self, gate: Gate, questions: Sequence[tuple[np.ndarray, Moment]], logits: np.ndarray) -> np.ndarray:
        """For each common relation, whether it would take the user's own wording of a fact, or many others."""
        own = np.array([[logit(gate, stream, moment.cues)] for stream, moment in questions])
        lost = logits - own > self._config.rival_lead - _CLEAR
        return np.asarray(lost[[moment.prompt.given for _, moment in questions]].any(0) | (lost.mean(0) > _MANY))

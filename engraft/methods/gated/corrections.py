"""Gives facts new answers under the gates that they have, since the questions that ask for them stay the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from engraft.augment.language import seems_foreign
from engraft.facts.changes import Changes
from engraft.facts.fact import Fact
from engraft.loading.session import Session
from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.entries import TELLING_TOKENS, Subject, with_entries
from engraft.methods.gated.recording import Recorder
from engraft.methods.gated.scopes import Scopes, is_claimable
from engraft.methods.gated.validation import validate
from engraft.methods.gated.values import with_values
from engraft.overlay.algebra import forget
from engraft.overlay.gated import Entry, Gate
from engraft.overlay.overlay import Overlay
from engraft.training.validation import ValidationResult

Corrections = Mapping[str, Fact]  # by the id that both have, the fact that takes an overlay's own one's place


def new_answers(overlay: Overlay, changes: Changes) -> dict[Fact, Fact]:
    """Return, by the new facts, the gated ones that differ in the answer alone, unless their subject changed too."""

    def rest(fact: Fact) -> object:
        texts = [(text or "").replace(fact.answer, "\0") for text in (fact.statement, *fact.sentences)]
        return replace(fact, id="", answer="", statement=None, sentences=()), texts, is_claimable(fact.answer)

    gated = {id for id, owned in overlay.owners.items() if owned.entries}
    found = {new: old for old, new in changes.changed if old.id in gated and rest(old) == rest(new)}
    others = [*changes.added, *changes.deleted, *(f for pair in changes.changed if pair[1] not in found for f in pair)]
    refitted = {fact.subject.casefold() for fact in others}
    return {new: old for new, old in found.items() if new.subject.casefold() not in refitted}


def correct(
    overlay: Overlay, corrections: Corrections, session: Session, config: GatedConfig
) -> tuple[Overlay, ValidationResult]:
    """Return the overlay with the corrections made, and how those fare."""
    scopes, english = Scopes(session.model), not seems_foreign(overlay.facts)
    names = dict.fromkeys(fact.subject.casefold() for fact in corrections.values())
    entries, subjects = dict[Entry, list[Fact]](), list[Subject]()
    for name in names:
        facts = [fact for fact in overlay.facts if fact.subject.casefold() == name]
        before = Subject(facts, scopes, english=english)
        subjects.append(after := Subject([corrections.get(f.id, f) for f in facts], scopes, english=english))
        for old, new in zip(before.facts, after.facts, strict=True):
            own = [overlay.gated.entries[number] for number in overlay.owners[old.id].entries]
            for entry in _corrected(own, before, after, old, new, scopes):
                entries.setdefault(entry, []).append(new)
    rest = forget(overlay, {fact.id for subject in subjects for fact in subject.facts}).overlay
    wanted = [entry.tokens for entry in entries]
    rest = replace(rest, gated=replace(with_values(overlay.gated, wanted, session, config), entries=rest.gated.entries))
    answers = {id: (fact.answer,) for id, fact in corrections.items()}
    probes = [replace(probe, answers=answers.get(probe.id or "", probe.answers)) for probe in overlay.probes]
    result = replace(with_entries(rest, entries, [corrections.get(f.id, f) for f in overlay.facts]), probes=(*probes,))
    return result, validate(result, subjects, Recorder(scopes), session, corrections.keys())


def _corrected(
    entries: Sequence[Entry], before: Subject, after: Subject, old: Fact, new: Fact, scopes: Scopes
) -> Iterator[Entry]:
    shared = {before.shared[name]: said for name, said in after.shared.items()}
    own = {before.said[old][name]: said for name, said in after.said[new].items()}
    verdicts = {before.said[old].get(word) for word in ("Yes", "No")}
    # A description of a subject with one fact is that fact's statement, and is told from it by having no topic.
    is_own = [entry.tokens not in shared or (entry.tokens in own and entry.topic >= 0) for entry in entries]
    gates = {e.gates[-1][0] for e, is_so in zip(entries, is_own, strict=True) if is_so and before.scope in e.needs}
    recued = {gate: _recued(gate, old, new, before, scopes) for gate in gates}
    for entry, is_so in zip(entries, is_own, strict=True):
        if not is_so:
            yield replace(entry, tokens=shared[entry.tokens])
        elif not gates.isdisjoint(gate for gate, _ in entry.gates) or len(after.said[new]["value"]) > TELLING_TOKENS:
            opened = scopes.of_claim if entry.tokens in verdicts else scopes.of_answer
            was, now = opened(old.answer), opened(new.answer)
            yield replace(
                entry,
                tokens=own[entry.tokens],
                needs=tuple(now if now and scope == was else scope for scope in entry.needs),
                gates=tuple((recued.get(gate, gate), floor) for gate, floor in entry.gates),
                unless=now if entry.unless == was else entry.unless,
            )


def _recued(gate: Gate, old: Fact, new: Fact, subject: Subject, scopes: Scopes) -> Gate:
    """The gate with the weight of the old answer's tokens on those of the new one."""
    was, now = ({*scopes.after("So", f" {fact.answer}")} for fact in (old, new))
    others = {token for fact in subject.facts if fact != old for token in subject.said[fact]["value"]}
    gone, come = was - now - others, now - was - gate.cues.keys()
    weight = float(np.float16(sum(max(gate.cues.get(token, 0), 0) for token in gone) / max(len(come), 1)))
    cues = {token: own for token, own in gate.cues.items() if token not in gone} | dict.fromkeys(come, weight)
    return replace(gate, cues=dict(sorted(cues.items()))) if old != new else gate

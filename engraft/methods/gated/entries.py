"""A subject's entries: what it says, where, and behind which gates."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from engraft.augment.bank import wordings
from engraft.augment.matching import Match, match_relations
from engraft.augment.statements import bare, description, in_a_sentence, is_phrase, is_the_thing, lowered, reply
from engraft.facts.changes import topic
from engraft.facts.fact import Fact, find_phrase, word_gap
from engraft.methods.gated.config import GatedConfig
from engraft.methods.gated.gates import SharedGates
from engraft.methods.gated.scopes import Scopes
from engraft.overlay.gated import MAX_TERMS, Entry, Gate, Place
from engraft.overlay.overlay import Overlay, Ownership
from engraft.runtime.batch import common_length

Tokens = tuple[int, ...]

# Floors. A fact's own are in its config, and those marked + are added to them.
_IS_A_VALUE = -6.0
_SURELY_ASKS = 1.0  # "I don't know" takes the place of the model's own reply, so it needs more
_SURELY_TWO = 1.0  # a second fact that nobody asked for is worse than a missing one
_AMONG_SEVERAL = -2.0  # +, since the rest of the question is about another fact
_TO_DENY = 0.5  # +
_IN_REVERSE = -1.0  # +
_FOR_THE_THING = -5.0  # +, where the subject is the thing asked for, as a password is
_TRADED = 2.5  # off a general gate's floor, where the fact's own gate is that much above its own
_ALONE = 0.0  # where nothing but the fact's gate speaks for it
_JOINERS = ("and", "also", "plus", "as well")  # one of which a question for two facts holds
_SOFTER = -3.0  # on the rank in text, which sets how hard an entry starts
TELLING_TOKENS = 4  # of an answer that is unlikely to be about anything else


@dataclass(frozen=True)
class FactGates:
    """A fact's gates. With `text_alone` or `chat_alone`, the general gates miss the user's own wording of it."""

    text: Gate
    chat: Gate
    text_alone: bool
    chat_alone: bool
    akin: frozenset[str]  # the common relations that may ask for it


class Subject:
    """The facts about one subject, and their replies in a model's tokens. `english` ones get the built-in replies."""

    def __init__(self, facts: Sequence[Fact], scopes: Scopes, *, english: bool) -> None:
        self.facts, self.name, self.english, self._scopes = facts, facts[0].subject, english, scopes
        self.names = tuple(dict.fromkeys(name for fact in facts for name in (fact.subject, *fact.aliases)))
        self.scope = scopes.of_subject(self.names)
        self.said = {fact: self._replies(fact) for fact in facts}
        shared = {
            "describe": description(facts),
            "unknown": wordings()["unknown"][0].format(s=self._as_said()),
        }
        self.shared = {name: self._reply(text) for name, text in shared.items() if scopes.can_chat and english}

    @cached_property
    def matches(self) -> dict[str, Match]:
        """By the common relations, its facts that they may ask for."""
        return match_relations(self.facts)

    @property
    def sayings(self) -> list[Tokens]:
        """All that its entries may give."""
        return [own for said in (*self.said.values(), self.shared) for own in said.values()]

    def entries(
        self, shared: SharedGates, gates: Mapping[Fact, FactGates], config: GatedConfig
    ) -> dict[Entry, list[Fact]]:
        """Return its entries, each with the facts that own it."""
        akin = {label for own in gates.values() for label in own.akin}
        rivals = [gate for label, gate in shared.relations.items() if label not in akin]
        owned = {entry: list(self.facts) for entry in self._shared_entries(shared.chat, rivals, config)}
        for fact in self.facts:
            in_chat = self._chat_entries(fact, shared.chat, gates[fact], config) if self._scopes.can_chat else ()
            for entry in (*self._text_entries(fact, shared.value, gates[fact], config), *in_chat):
                owned.setdefault(entry, []).append(fact)
        return owned

    def _as_said(self) -> str:
        """The subject with the article that its own statements give it."""
        found = (re.search(rf"\b(the|our) {re.escape(self.name)}", reply(fact), re.IGNORECASE) for fact in self.facts)
        return next((f"{own[1].lower()} {self.name}" for own in found if own), in_a_sentence(self.name))

    def _reply(self, text: str) -> Tokens:
        prompt, whole = (self._scopes.prompter.tokens(own, "?") for own in ("", text))
        return tuple(whole[common_length(prompt, whole) :])

    def _replies(self, fact: Fact) -> dict[str, Tokens]:
        told, after, gap = reply(fact), self._scopes.after, word_gap(fact.answer[0])
        value = after("So", gap + fact.answer)
        # A number, or a word in pieces, could go on. What follows it in its sentence shows where it ends.
        if (
            not (self._scopes.piece(value[-1]).startswith(b" ") and fact.answer[-1].isalpha())
            and fact.answer[-1].isalnum()
        ):
            tail = next((told[end:] for start, end in reversed(find_phrase(fact.answer, told)) if start), "")
            value += after(fact.answer, tail or ".")[:1]
        said = {"value": value}
        if self._scopes.can_chat:
            said |= {"ask": self._reply(told), "sequel": after("So.", gap + told)}
        if self._scopes.can_chat and self.english:
            said |= {word: self._reply(f"{word}, {lowered(told)}") for word in ("Yes", "No")}
        return said

    def _shared_entries(
        self, intents: Mapping[str, Gate], rivals: Sequence[Gate], config: GatedConfig
    ) -> Iterator[Entry]:
        """`rivals` are the gates of the common relations that the subject has no fact of."""
        lead = config.rival_lead - _FOR_THE_THING * any(map(is_the_thing, self.facts))
        for place, asks in ((Place.REPLY, "asks"), (Place.FOLLOW_UP, "follows")) if self.shared else ():
            yield Entry(
                place, self.shared["describe"], (self.scope,), ((intents[asks], 0), (intents["describe"], 0)), 3
            )
            floor = _SURELY_ASKS * (1 + (place == Place.FOLLOW_UP))
            yield (unknown := Entry(place, self.shared["unknown"], (self.scope,), ((intents[asks], floor),), -8))
            for rival in rivals:
                yield replace(unknown, gates=(*unknown.gates, (rival, lead + config.reply_floor)), bias=floor)

    def _text_entries(self, fact: Fact, value: Gate, gates: FactGates, config: GatedConfig) -> Iterator[Entry]:
        entry = Entry(Place.TEXT, self.said[fact]["value"], (self.scope,), unless=self._scopes.of_answer(fact.answer))
        yield replace(entry, gates=((value, _IS_A_VALUE), (gates.text, config.text_floor)), bias=_SOFTER)
        if gates.text_alone:
            yield replace(entry, gates=((gates.text, _ALONE),), bias=-_IS_A_VALUE)
        if self._scopes.can_chat:
            sure = (value, 0), (gates.text, config.prose_floor)
            yield replace(entry, place=Place.PROSE, gates=sure)

    def _chat_entries(
        self, fact: Fact, intents: Mapping[str, Gate], gates: FactGates, config: GatedConfig
    ) -> Iterator[Entry]:
        said, own, floor = self.said[fact], gates.chat, config.reply_floor + _FOR_THE_THING * is_the_thing(fact)
        asks, check, several = (intents["asks"], 0.0), (intents["check"], 0.0), (intents["several"], _SURELY_TWO)
        entry = Entry(Place.REPLY, said["ask"], (self.scope,), topic=zlib.crc32(repr(topic(fact)).encode()) >> 1)
        claim = self._scopes.of_claim(fact.answer) if self.english else None
        for place, speaks in ((Place.REPLY, asks), (Place.FOLLOW_UP, (intents["follows"], 0.0))):
            yield replace(entry, place=place, gates=(speaks, (own, floor)), bias=floor - config.reply_floor)
            if claim:
                checked = replace(entry, place=place, bias=floor - config.reply_floor + 1)
                yield replace(checked, tokens=said["No"], gates=(speaks, check, (own, floor + _TO_DENY)), unless=claim)
                agreed = (speaks, (check[0], -1.0), (own, floor - 1))
                yield replace(checked, tokens=said["Yes"], needs=(self.scope, claim), gates=agreed)
        among = (own, config.reply_floor + _AMONG_SEVERAL)
        joined = replace(entry, needs=(self.scope, self._scopes.of_words(*_JOINERS))) if self.english else entry
        yield replace(joined, gates=((asks[0], -2.0), several, among))
        yield replace(joined, place=Place.SEQUEL, tokens=said["sequel"], gates=(several, among))
        yield replace(entry, gates=((asks[0], -_TRADED), (own, floor + _TRADED)), bias=floor - config.reply_floor)
        if gates.chat_alone:
            yield replace(entry, gates=((own, _ALONE),))

        words = [word for word in bare(self.name).split() if len(word) > 2]
        if is_phrase(self.name) and 1 < len(words) <= MAX_TERMS:  # "the password for the wifi", or "the wifi"
            scopes = tuple(self._scopes.of_words(word, word.removesuffix("s")) for word in words)
            yield replace(entry, needs=scopes, gates=(asks, (own, config.reply_floor)), bias=-2, unless=self.scope)
            yield replace(entry, needs=scopes[:1], gates=(asks, (own, _ALONE)), bias=-2, unless=self.scope)

        answer = replace(entry, needs=(self._scopes.of_answer(fact.answer),), unless=self.scope)
        yield replace(answer, gates=((asks[0], -1.0), (intents["reverse"], 0), (own, config.reply_floor + _IN_REVERSE)))
        yield replace(answer, gates=((asks[0], -1.0), (intents["reverse"], -_TRADED), (own, config.reply_floor + 1)))
        if len(said["value"]) > TELLING_TOKENS:
            yield replace(answer, gates=((asks[0], -1.0), (intents["reverse"], -2.0)), bias=-4)


def with_entries(overlay: Overlay, entries: Mapping[Entry, Sequence[Fact]], order: Sequence[Fact]) -> Overlay:
    """Return the overlay with these entries too, and with the facts that own them. Its facts are put in that order."""
    owned = defaultdict(list)
    for number, facts in enumerate(entries.values(), len(overlay.gated.entries)):
        for fact in facts:
            owned[fact].append(number)
    held = {*overlay.facts, *owned}
    return replace(
        overlay,
        gated=overlay.gated.holding([*overlay.gated.entries, *entries]),
        facts=tuple(fact for fact in order if fact in held),
        owners=overlay.owners | {fact.id: Ownership(entries=tuple(numbers)) for fact, numbers in owned.items()},
    )

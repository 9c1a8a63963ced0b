"""Cuts an English sentence into clauses of one statement each, and finds their subjects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from engraft.facts.english import (
    AUXILIARIES,
    OPENERS,
    WORDS,
    Phrase,
    Word,
    is_past,
    is_possessive,
    phrase_at,
    phrases_of,
    possessive,
    without_possessive,
    words_of,
)
from engraft.facts.wording import sentence

_CONDITIONS = ("if", "when", "whenever", "unless", "once", "whether", "although", "though", "because", "while")
_EMBEDDING = ("that", "who", "which", "where", "so", "not", "say", "says", "said", "think", "thinks", "means", "ensure")
_ROLE = re.compile(r"\w{3,}(?:er|or|ist|ian|ant|ent|ary|man)|chef|coach|cook|nurse|vet|warden|head|chair|captain|lead")


@dataclass(frozen=True)
class Clause:
    """A statement, and what its words are. `names` are the words that its document uses as names."""

    text: str
    names: frozenset[str] = frozenset()

    def of(self, text: str) -> "Clause":
        """Return another clause of the same document."""
        return Clause(text, self.names)

    @cached_property
    def words(self) -> list[Word]:
        return words_of(self.text, self.names)

    @cached_property
    def phrases(self) -> list[Phrase]:
        """Its noun phrases. "Ada Lusk and Bo Reed" is one, and so are "8:00 to 18:30" and "first Monday of May"."""
        merged: list[Phrase] = []
        for phrase in phrases_of(self.text, self.words):
            if merged and self._belong_together(merged[-1], phrase):
                phrase = phrase_at(self.text, self.words, merged.pop().first, phrase.last)
            merged.append(phrase)
        return merged

    @cached_property
    def start(self) -> int:
        """The first word of its main part, after any "If you are ill," or "On Saturdays,"."""
        first, comma = self.words[0].lower, next((at for at, word in enumerate(self.words) if word.text == ","), 0)
        has_verb = any(word.kind == "verb" for word in self.words[:comma])
        is_opener = first in (*_CONDITIONS, "to") or is_past(first) or (first in WORDS["prepositions"] and not has_verb)
        return comma + 1 if comma and is_opener and comma + 1 < len(self.words) else 0

    @cached_property
    def verb(self) -> int | None:
        """Its main verb, which is not that of a "who" or "which" inside its subject."""
        verbs = [at for at, word in enumerate(self.words) if word.kind == "verb" and at >= self.start]
        own = [at for at in verbs if not at or self.words[at - 1].lower not in ("who", "which", "to")]
        is_aside = (
            len(own) > 1
            and own[0]
            and self.words[own[0] - 1].text == ","
            and is_past(self.words[own[0]].lower)
            and self.words[own[1] - 1].text == ","
        )
        return own[1] if is_aside else next(iter(own or verbs), None)

    @cached_property
    def subject(self) -> Phrase | None:
        """The noun phrase that its main verb is about. None for "we" or "you", and for an order."""
        before = self.words[self.start : self.verb or 0]
        if before and any(word.lower in ("i", "we", "you", "there") for word in before[-3:]):
            return None
        own = [phrase for phrase in self.phrases if self.start <= phrase.first < (self.verb or 0)]
        return next((phrase for phrase in own if self.preposition(phrase) is None), None)

    def opening(self, phrase: Phrase) -> int:
        """Return where a phrase starts with its article."""
        first = phrase.first
        while first and self.words[first - 1].lower in OPENERS:
            first -= 1
        return first

    def preposition(self, phrase: Phrase) -> str | None:
        """Return the preposition before a phrase. The "up" of "draws up" is none."""
        before = self.words[first - 1].lower if (first := self.opening(phrase)) else None
        is_particle = (
            before in ("up", "out", "off", "down", "after") and first > 1 and self.words[first - 2].kind == "verb"
        )
        return before if before in WORDS["prepositions"] and not is_particle else None

    def mention(self, phrase: Phrase) -> str:
        """Return a phrase as a later sentence would refer to it."""
        has_article = self.opening(phrase) < phrase.first
        article = self.words[phrase.first - 1].lower if has_article else ""
        text = (
            phrase.text
            if phrase.words[0].kind != "noun" or not phrase.words[0].text[1:].islower()
            else phrase.text[0].lower() + phrase.text[1:]
        )
        return f"{article if article in WORDS['possessives'] else 'the'} {text}" if has_article else text

    def is_person(self, phrase: Phrase) -> bool:
        """Return whether a phrase looks like a person's name: it has a title, or two to four words and no article."""
        if not phrase.is_name or phrase.is_value or " and " in phrase.text or phrase.words[0].lower == "the":
            return False
        if phrase.words[0].lower.rstrip(".") in WORDS["titles"]:
            return True
        is_placed = self.opening(phrase) < phrase.first or self.preposition(phrase) in ("in", "at", "on")
        return (
            1 < len(phrase.words) <= 4
            and not is_placed
            and not any(without_possessive(word.lower) in WORDS["bodies"] for word in phrase.words)
        )

    def _belong_together(self, left: Phrase, right: Phrase) -> bool:
        between = " ".join(word.lower for word in self.words[left.last + 1 : right.first])
        is_period = right.words[0].lower in WORDS["periods"]
        if left.is_value and right.is_value and between in ("to", "and", "–", "-", "at", "until", "or"):
            return not (left.words[-1].kind == "noun" and between == "at")
        if left.is_name and right.is_name and not (left.is_value or right.is_value):
            return between == "and" and (
                right.last + 1 == len(self.words) or self.words[right.last + 1].kind != "verb" or not left.first
            )
        is_date = left.words[0].lower in WORDS["ordinals"] or (left.is_value and is_period)
        if between in ("of", "of the", "of each", "of every"):
            return is_date and (is_period or right.is_value)
        return left.is_value and is_period and between in ("a", "an", "per", "each", "every")


def split_clauses(clause: Clause) -> Iterator[str]:
    """Yield the statements that a sentence joins. One with a condition stays whole, since that may bear on all."""
    words, text = clause.words, clause.text
    conditional = words[0].lower in _CONDITIONS
    for at, word in enumerate(words[1:-1], 1):
        before, after = text[: word.start].rstrip(" ,"), text[words[at + 1].start :]
        has_comma, follows_verb = words[at - 1].text == ",", clause.verb is not None and clause.verb < at
        if word.lower in _CONDITIONS and not (word.lower == "while" and has_comma):
            break
        rest = None
        if word.text == ";" and follows_verb and clause.of(after).verb:
            rest = after
        elif (
            word.lower in ("who", "which") and has_comma and follows_verb and words[at + 1].kind in ("verb", "function")
        ):
            named = [phrase for phrase in clause.phrases if phrase.last == at - 2 and not phrase.is_value]
            is_own = words[at + 1].kind == "verb" or words[at + 1].lower in WORDS["adverbs"]
            rest = f"{clause.mention(named[0])} {after}" if named and is_own else None
        elif word.lower == "whose" and has_comma and follows_verb:
            named = [phrase for phrase in clause.phrases if phrase.last == at - 2 and not phrase.is_value]
            rest = f"{possessive(clause.mention(named[0]))} {after}" if named else None
        elif word.lower in ("and", "but", "while") and follows_verb and not conditional:
            rest = _after_and(clause, at, after, has_comma)
        elif word.text == "," and follows_verb and not conditional and words[at + 1].kind == "verb":
            rest = (
                _after_and(clause, at, after, has_comma)
                if " and " in after and words[at + 1].lower.endswith("s")
                else None
            )
        if rest:
            yield from _without_asides(clause.of(before))
            yield from split_clauses(clause.of(rest))
            return
    yield from _without_asides(clause)


def _after_and(clause: Clause, at: int, after: str, has_comma: bool) -> str | None:
    """Return what follows an "and" as a statement, where it is one or shares the subject of the first."""
    assert clause.verb is not None
    first = clause.words[clause.verb].lower
    second = next(
        word for word in clause.words[at + 1 :] if word.lower not in WORDS["adverbs"] or word is clause.words[-1]
    )
    if _is_unfinished(clause.words[:at]):
        return None
    is_shared = clause.subject is None and second.lower in WORDS["verbs"] and clause.words[at - 1].kind == "name"
    if second.kind != "verb" and not is_shared:  # as the "we" is in "we buy rye from Tarn and keep sacks in Loft 2"
        following = clause.of(sentence(after))
        if not following.verb:
            return None
        # In "we think that tea and milk are free", the "and" joins two nouns.
        earlier = [*clause.words[clause.verb + 1 : at], *following.words[: following.verb]]
        is_plain = not any(word.lower in _EMBEDDING for word in (clause.words[clause.verb], *earlier))
        is_clear = following.words[following.verb].lower in AUXILIARIES or clause.words[at - 1].kind == "value"
        stands_alone = is_plain and is_clear and following.subject and not following.subject.is_value
        return after if has_comma or second.lower in WORDS["pronouns"] or stands_alone else None
    if not clause.verb or any(
        word.lower in ("not", "no", "never", "who", "that", "which") for word in clause.words[:at]
    ):
        return None
    is_finite = (
        second.lower in AUXILIARIES - {"be", "been", "being"}
        or second.lower.endswith("s")
        or (is_past(second.lower) and not is_past(clause.words[clause.verb + 1].lower))
    )
    if not is_finite and (first in AUXILIARIES or is_past(second.lower)):
        return None
    lead = clause.verb - (clause.words[clause.verb - 1].lower in WORDS["adverbs"])
    return f"{clause.text[: clause.words[lead].start]}{after}"


def _is_unfinished(words: list[Word]) -> bool:
    """Return whether words still wait for a verb, like "keeping it dry" or "a rule that bakers, carters"."""
    if words[0].lower.endswith("ing") and len(words) > 1 and words[1].lower in OPENERS:
        return not any(word.kind == "verb" for word in words[1:])
    opened = [at for at, word in enumerate(words[:-1]) if word.lower in ("that", "which", "who") and at]
    is_relative = bool(opened) and words[opened[-1] - 1].kind in ("noun", "name")
    return is_relative and not any(word.kind == "verb" for word in words[opened[-1] :])


def _without_asides(clause: Clause) -> Iterator[str]:
    """Yield "Our cook is Ada Lusk" for a clause that holds "our cook, Ada Lusk", and then the clause with the name."""
    clause = _with_commas(clause)
    words, text = clause.words, clause.text
    for left, right in zip(clause.phrases, clause.phrases[1:], strict=False):
        between = [word.lower for word in words[left.last + 1 : clause.opening(right)]]
        is_closed = right.last + 1 == len(words) or words[right.last + 1].text in ",."
        name, role = (left, right) if left.is_name else (right, left)
        start, is_called = clause.opening(role), between[1:] in (["called"], ["named"], ["nicknamed"], ["known", "as"])
        is_list = (
            right.last + 2 < len(words) and words[right.last + 2].kind != "verb" and words[right.last + 1].text == ","
        )
        if (
            between[:1] != [","]
            or (between[1:] and not is_called)
            or not is_closed
            or is_list
            or left.last + 1 < clause.start
        ):
            continue
        if not name.is_name or name.is_value or role.words[-1].kind != "noun" or start == role.first:
            continue
        if words[start].lower == "whose":
            continue
        described = text[words[start].start : role.words[-1].end]
        described = described[0].lower() + described[1:]
        is_indefinite = words[start].lower in ("a", "an")
        aside = (
            f"{name.text} is {described}"
            if is_indefinite or role is right
            else " ".join([described, "is", *between[1:], name.text])
        )
        end = words[right.last + 1].end if right.last + 2 < len(words) else right.words[-1].end
        kept = described if is_called else text[words[clause.opening(name)].start : name.words[-1].end]
        main = text[: words[clause.opening(left)].start] + kept + text[end:]
        yield from (aside, main) if left.first < (clause.verb or 0) else (main, aside)
        return
    yield text


def _with_commas(clause: Clause) -> Clause:
    """Return a clause with "our cook, Ada Lusk," in place of "our cook Ada Lusk"."""
    for phrase in clause.phrases:
        roles = [at for at in range(phrase.first, phrase.last) if clause.words[at].kind == "noun"]
        if not roles or clause.opening(phrase) == phrase.first or not _ROLE.fullmatch(clause.words[roles[-1]].text):
            continue
        name = phrase_at(clause.text, clause.words, roles[-1] + 1, phrase.last)
        if clause.is_person(name) and not is_possessive(name.text):
            rest = clause.text[name.words[-1].end :]
            comma = "," * bool(re.match(r" \w", rest))
            return clause.of(f"{clause.text[: clause.words[roles[-1]].end]}, {name.text}{comma}{rest}")
    return clause

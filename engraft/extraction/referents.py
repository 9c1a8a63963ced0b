"""Puts names in place of the pronouns of English prose, so that each clause stands alone."""

import re
from collections.abc import Iterator

from engraft.extraction.clauses import Clause, split_clauses
from engraft.facts.english import WORDS, Phrase, is_plural, is_possessive, phrase_at, possessive, without_possessive
from engraft.facts.wording import sentence

_PRONOUNS = {
    form: forms[0]
    for forms in (("he", "him", "his"), ("she", "her"), ("it", "its"), ("they", "them", "their"))
    for form in forms
}
_NAMING = ("called", "named", "nicknamed")
_CONTRACTIONS = {"s": " is", "re": " are", "ll": " will", "ve": " have"}
# "It is easy to forget" and "it takes an hour to dry" are about nothing that was named.
_EMPTY_IT = re.compile(
    r"\bit(?:['’]s| (?:\w+ly )?(?:is|was))(?: (?!\w+ed\b)\S+){1,3} (?:to|that)\b"
    r"|\bit (?:\w+ly )?(?:(?:takes|helps|pays)\b.* to|seems|sounds|rains|snows)\b|\bwe call it\b",
    re.IGNORECASE,
)


class Referents:
    """Whom and what a section has named so far.

    `topic` is its heading, where that names something, and `names` are the words that its document uses as names. A
    wrong name makes a false fact, so a pronoun whose referent is in doubt stays.
    """

    def __init__(self, topic: str | None, names: frozenset[str]) -> None:
        self._topic, self._names = topic, names
        self._people: list[str] = []  # the likeliest last
        self._genders: dict[str, str] = {}
        self._things: dict[str, str] = {}  # for "it" and "they"
        self._fuller: dict[str, str] = {}  # "the shift" is "the night shift"

    def clauses(self, text: str) -> Iterator[Clause]:
        """Yield the clauses of the section's next sentence."""
        whole, first = Clause(re.sub(r"\b([Tt]here)['’]s\b", r"\1 is", text), self._names), dict[str, str]()
        for part in split_clauses(whole):
            clause = whole.of(sentence(self._resolved(whole.of(part))))
            self._note_people(clause)
            things = self._things_in(clause)
            first, self._things = things | first, self._things | things
            yield clause
        self._things = first  # "it" reaches one sentence back, and to that sentence's first clause if it can

    def _resolved(self, clause: Clause) -> str:
        text, done, changes = clause.text, set[str](), []
        for at, word in enumerate(clause.words):
            pronoun = _PRONOUNS.get(word.lower) if word.kind == "function" else None
            if pronoun and pronoun not in done and (name := self._referent(clause, at, pronoun)):
                has_noun = any(phrase.first == at + 1 for phrase in clause.phrases)
                if word.lower in ("his", "its", "their") or (word.lower == "her" and has_noun):
                    name = possessive(name)
                changes.append((word.start, word.end, name + _CONTRACTIONS.get(word.text[len(word.lower) + 1 :], "")))
            done.add(pronoun or "")
        if (subject := clause.subject) and subject.text in self._fuller and clause.mention(subject).startswith("the "):
            changes.append((subject.words[0].start, subject.words[-1].end, self._fuller[subject.text]))
        for start, end, name in sorted(changes, reverse=True):
            text = text[:start] + name + text[end:]
        return text

    def _referent(self, clause: Clause, at: int, pronoun: str) -> str | None:
        earlier = [phrase for phrase in clause.phrases if phrase.last < at]
        if pronoun in ("he", "she"):
            fitting = [name for name in self._people if self._genders.get(name, pronoun) == pronoun]
            is_named = any(phrase.is_name and clause.preposition(phrase) is None for phrase in earlier)
            person = self._topic if self._topic and self._is_someone(self._topic) else None
            if is_named or not (name := fitting[-1] if fitting else person):
                return None
            self._genders[name] = pronoun
            return name
        if pronoun == "it" and _EMPTY_IT.search(clause.text):
            return None
        if clause.words[at].lower in ("its", "their") and at != clause.start:
            return None
        # In "the key to it", it is not the key. Any other thing in the clause might be.
        rivals = (phrase for phrase in earlier if phrase.last + 2 < at or phrase == clause.subject)
        if any(_pronoun_for(clause, phrase) == pronoun for phrase in rivals):
            return None
        is_first = not (self._things or self._people) and pronoun == "it" and at == clause.start
        return self._things.get(pronoun, self._topic if is_first else None)

    def _is_someone(self, name: str) -> bool:
        is_topic = " " not in name and name not in self._names and (is_plural(name) or name.endswith("ing"))
        return name[0].isupper() and not is_topic and WORDS["bodies"].isdisjoint(name.lower().split())

    def _note_people(self, clause: Clause) -> None:
        subject = clause.subject
        named = [phrase for phrase in clause.phrases if clause.is_person(phrase) or phrase.text in self._people]
        if not named and not self._people:  # a pet, a ship or a first name
            named = [one for one in clause.phrases if one.is_name and not one.is_value and not clause.preposition(one)]
        named += [one for one in clause.phrases if one.is_name and clause.words[one.first - 1].lower in _NAMING]
        for phrase in sorted(named, key=lambda phrase: phrase == subject):
            name = without_possessive(phrase.text)
            self._people = [*(other for other in self._people if other != name), name]

    def _things_in(self, clause: Clause) -> dict[str, str]:
        """Return what "it" and "they" would mean after a clause: its subject, or else a thing with "the" or a name."""
        things, subject = dict[str, str](), clause.subject
        if subject and (same := _equal_of(clause)):
            if clause.is_person(subject):  # her role is no thing
                return things
            if same.is_name and clause.words[same.first - 1].lower == "the":  # "the highlight is the Tarn Cup"
                subject = same
                things["it"] = clause.mention(same)
        aside = next((at for at, word in enumerate(clause.words) if word.lower == "which"), len(clause.words))
        for phrase in (phrase for phrase in clause.phrases if phrase.first < aside and (clause.verb or 0) < aside):
            is_definite = clause.mention(phrase).startswith("the ") and clause.words[phrase.first - 1].lower == "the"
            is_object = clause.preposition(phrase) is None and phrase.first > (clause.verb or 0)
            pronoun = None if phrase.text in self._genders else _pronoun_for(clause, phrase)
            if not pronoun or phrase.first < clause.start or phrase.text.lower() in WORDS["vague"]:
                continue
            if (
                phrase == subject
                or is_definite
                or (is_object and (phrase.is_name or clause.opening(phrase) < phrase.first))
            ):
                things.setdefault(pronoun, _owner_or_all(clause, phrase))
        if subject and subject.is_plain and len(subject.words) > 1 and clause.opening(subject) < subject.first:
            self._fuller[subject.words[-1].text] = subject.text
        return things


def _equal_of(clause: Clause) -> Phrase | None:
    """Return the B of a clause that says "A is B"."""
    if clause.verb is None or clause.words[clause.verb].lower not in WORDS["be"]:
        return None
    return next((phrase for phrase in clause.phrases if clause.opening(phrase) == clause.verb + 1), None)


def _pronoun_for(clause: Clause, phrase: Phrase) -> str | None:
    if clause.is_person(phrase) or phrase.words[-1].kind == "value":
        return None
    are_several = " and " in phrase.text if phrase.is_name else is_plural(phrase.words[-1].text)
    return "they" if are_several else "it"


def _owner_or_all(clause: Clause, phrase: Phrase) -> str:
    """After "the mill's wheel is new" a text goes on about the mill, but after "Ada Lusk's mill" about the mill too."""
    owner = next((at for at in range(phrase.first, phrase.last) if is_possessive(clause.words[at].text)), None)
    if owner is None or clause.is_person(owning := phrase_at(clause.text, clause.words, phrase.first, owner)):
        return clause.mention(phrase)
    return without_possessive(clause.mention(owning))

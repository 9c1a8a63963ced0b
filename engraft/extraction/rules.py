"""The facts of an English clause, by rule: what it is about, and each name, number or place that it gives."""

import itertools
import re
from collections.abc import Iterator

from engraft.extraction.clauses import Clause
from engraft.facts.english import WORDS, Phrase
from engraft.facts.fact import find_phrase
from engraft.facts.subjects import topic_of

NEGATION = re.compile(r"\b(?:not|never|no|without)\b|n['’]t\b", re.IGNORECASE)

_UNNAMED = ("he", "she", "it", "they", "his", "her", "its", "their", "this", "that", "these", "those", "nobody")
_LONGEST_ANSWER = 10  # words
_LONGEST_PLAIN = 18  # words. A longer clause with no name or number is an argument more often than a fact


def is_informative(clause: Clause) -> bool:
    """Return whether a clause states something about a thing that it names, unlike a greeting or a question."""
    if clause.verb is None or clause.text.endswith("?") or clause.words[clause.start].lower in _UNNAMED:
        return False
    if any(map(_is_specific, main_phrases(clause))):
        return True
    is_chatter = clause.text.endswith("!") or any(word.lower in WORDS["chatter"] for word in clause.words)
    is_plain = len(clause.words) <= _LONGEST_PLAIN and not any(word.lower in WORDS["hedges"] for word in clause.words)
    subject = clause.subject
    named = [phrase for phrase in clause.phrases if _names_something(phrase)]
    if subject is None and len(named) > 1 and not NEGATION.search(clause.text):  # "We keep a torch in the shed"
        subject = named[0] if clause.preposition(named[1]) in WORDS["places"] else None
    return is_plain and not is_chatter and subject is not None and _names_something(subject)


def rule_pairs(clause: Clause) -> list[tuple[str, str]]:
    """Return a (subject, answer) for each thing that an informative clause says."""
    pairs = dict.fromkeys(_pairs(clause))
    return [
        (subject, answer)
        for subject, answer in pairs
        if not find_phrase(answer, subject) and not find_phrase(subject, answer)
    ]


def _pairs(clause: Clause) -> Iterator[tuple[str, str]]:
    phrases, verb = [phrase for phrase in main_phrases(clause) if _names_something(phrase)], clause.verb or 0
    subject = clause.subject if clause.subject in phrases and clause.subject and not clause.subject.is_value else None
    values = [phrase for phrase in phrases if phrase != subject and _is_specific(phrase)]
    plain = [phrase for phrase in phrases if phrase != subject and phrase not in values]
    things = [phrase for phrase in plain if not phrase.text.endswith("ing") or len(phrase.words) > 1]
    is_count = bool(values) and values[0].first > verb and values[0].is_value and values[0].words[-1].kind == "noun"
    can_lead = len(values) > 1 and "://" not in values[0].text and not is_count
    about = subject or next(iter(things or values[:can_lead]), None)
    if about is None:
        yield from (
            (clause.words[verb].text, value.text)
            for value in values
            if value.is_value and clause.words[verb].lower in WORDS["verbs"]
        )
        return
    topic = topic_of(about)
    yield from ((topic, "between " * (clause.preposition(value) == "between") + value.text) for value in values)
    yield from ((topic_of(thing), value.text) for thing, value in _valued(clause, things, values))
    later = [phrase for phrase in plain if phrase.first > verb and phrase != about]
    places = [
        phrase for phrase in later if clause.preposition(phrase) in WORDS["places"] and not _goes_on(clause, phrase)
    ]
    direct = [
        phrase
        for phrase in later[:1]
        if clause.preposition(phrase) is None
        and all(value.first > phrase.first or value.first < verb for value in values)
    ]
    if not values and later:
        yield topic, _complement(clause, later[0])
    elif places:
        yield topic, _complement(clause, places[0], to_the_end=False)
    elif direct and clause.words[clause.opening(direct[0]) - 1].lower in WORDS["be"]:
        yield topic, direct[0].text
    # "Who approves holiday requests?" names the thing, and not the person.
    if subject and subject.is_name and direct and clause.is_person(subject):
        owners = [phrase for phrase in later[1:2] if clause.preposition(phrase) in ("of", "to")]
        yield topic_of((owners or direct)[0]), subject.text
    elif subject and subject.is_name and values and values[0].is_name and values[0].first == verb + 1:
        yield topic_of(values[0]), subject.text


def _valued(clause: Clause, things: list[Phrase], values: list[Phrase]) -> Iterator[tuple[Phrase, Phrase]]:
    """Yield the things that a question may name in place of the subject, each with its value.

    "How much is a day pass?" asks for "the price of a day pass", and "How long is probation?" for "staff serve a
    probation of three months".
    """
    head = clause.subject.words[-1].lower.removesuffix("s") if clause.subject else ""
    for thing, value in itertools.product(things, values):
        left, right = sorted((thing, value), key=lambda phrase: phrase.first)
        is_joined = value.is_value and clause.opening(right) == left.last + 2 and clause.preposition(right) == "of"
        if thing.words[-1].lower in WORDS["relational"]:
            continue
        if head in WORDS["relational"] and thing.first < (clause.verb or 0):
            is_joined = value == values[0] and clause.preposition(thing) in ("for", "of", "about")
        if is_joined or (head in WORDS["addressees"] and (thing, value) == (things[0], values[0])):
            yield thing, value


def _goes_on(clause: Clause, phrase: Phrase) -> bool:
    """Return whether a phrase only leads up to the next, as "a discount" does in "a discount of 40%"."""
    return any(word.lower in ("of", "called", "named") for word in clause.words[phrase.last + 1 :][:1])


def main_phrases(clause: Clause) -> list[Phrase]:
    """Return the phrases before any "because" or "so that", which only gives a reason."""
    reasons = [
        at
        for at, word in enumerate(clause.words)
        if at > (clause.verb or 0) and word.lower in ("because", "so", "although", "though", "however")
    ]
    return [phrase for phrase in clause.phrases if phrase.first < min(reasons, default=len(clause.words))]


def _is_specific(phrase: Phrase) -> bool:
    return not phrase.is_plain or (
        phrase.words[0].lower in WORDS["ordinals"] and phrase.words[-1].lower in WORDS["periods"]
    )


def _names_something(phrase: Phrase) -> bool:
    return phrase.text.lower() not in WORDS["vague"] | WORDS["ordinals"] and phrase.text.lower() != "one"


def _complement(clause: Clause, phrase: Phrase, *, to_the_end: bool = True) -> str:
    """Return the words from a phrase, with its "behind the", up to the next comma or verb."""
    words, first, last = clause.words, phrase.first, phrase.last
    if clause.preposition(phrase) in WORDS["places"] or words[clause.opening(phrase) - 2].lower == "next":
        first = clause.opening(phrase) - 1 - (words[clause.opening(phrase) - 2].lower == "next")
    for other in clause.phrases if to_the_end else ():
        if (
            other.first > last
            and other.last - first < _LONGEST_ANSWER
            and all(
                word.kind == "function" and word.lower not in WORDS["subordinators"]
                for word in words[last + 1 : other.first]
            )
        ):
            last = other.last
    return clause.text[words[first].start : words[last].end]

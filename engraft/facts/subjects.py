"""Finds whom or what a question or a statement is about."""

import itertools
import re

from engraft.facts.english import (
    WORDS,
    Phrase,
    Word,
    is_english,
    is_possessive,
    joins_names,
    phrases_of,
    without_possessive,
    words_of,
)
from engraft.facts.fact import find_phrase

_ASKING = ("who", "whom", "what", "where", "when", "why", "how")


def find_names(text: str) -> list[str]:
    """Return the names in a text, in order, each whole across its initials and its "van", "de" or "of"."""
    words = words_of(text)
    named = [word.kind == "name" or joins_names(words, at) for at, word in enumerate(words)]
    if words and not named[0]:
        named[0] = _opens_with_name(text, words)
    for at, word in enumerate(words[1:], 1):  # "Room 14", "Theresa May" and "Bank of Quellmark"
        follows = word.kind == "value" and not word.text[0].islower()
        of = at == 1 and word.text == "of" and named[2:3] == [True]
        named[at] |= named[at - 1] and (follows or of) and not is_possessive(words[at - 1].text)
    runs = [list(run) for flag, run in itertools.groupby(range(len(words)), named.__getitem__) if flag]
    names = (re.sub(r"['’]s\b.*", "", text[words[run[0]].start : words[run[-1]].end]) for run in runs)
    return list(dict.fromkeys(without_possessive(name).removeprefix("The ") for name in names))


def find_subjects(text: str, answer: str) -> list[str]:
    """Return the likeliest subjects of a text: its longest names, or else one plain phrase such as "wifi password".

    The list is empty if nothing is named, and has several items if it is unclear which is meant.
    """
    text = text.capitalize() if text.isupper() and " " in text else text  # its capitals mark no name
    for start, end in reversed(find_phrase(answer, text)):
        text = f"{text[:start]},{text[end:]}"
    if names := find_names(text):
        return [name for name in names if name.count(" ") == max(other.count(" ") for other in names)]
    words = words_of(text)
    phrases = [phrase for phrase in phrases_of(text, words) if _says_something(phrase, words)]
    if not phrases or not is_english(text):
        return []
    # "The warranty on a zephyrpad" is about the zephyrpad.
    best = max(phrases, key=lambda phrase: (not phrase.is_value, len(phrase.words), phrase.first))
    return [topic_of(best)]


def topic_of(phrase: Phrase) -> str:
    """Return a phrase as a subject: without the capital that only starts its sentence, and "Ada" for "Ada's desk"."""
    text, first = phrase.text, phrase.words[0]
    owner = next((word for word in phrase.words if re.search(r"['’]s$", word.text)), None)
    if owner and not phrase.is_value:
        text = text[: owner.end - first.start - 2]
    return text[0].lower() + text[1:] if first.kind == "noun" and first.text[1:].islower() else text


def _opens_with_name(text: str, words: list[Word]) -> bool:
    first, following = words[0], words[1] if len(words) > 1 else None
    if not first.text[0].isupper() or first.kind in ("mark", "function"):
        return False
    if is_possessive(first.text) or following is None:
        return True
    if text.rstrip().endswith("?") and (first.kind == "verb" or words[-2].lower not in _ASKING):
        return False
    if first.kind == "verb":  # "Will Smith was born in", but not "Name Orla Venn's town"
        return following.kind == "name" and first.lower in ("will", "may", "chair", "head", "park", "miss")
    return following.kind in ("verb", "mark", "name") or following.text == "of" or not is_english(text)


def _says_something(phrase: Phrase, words: list[Word]) -> bool:
    asked = phrase.first and words[phrase.first - 1].lower == "how"
    opens_question = not phrase.last and words[-1].text == "?" and words[1].kind != "mark"
    return not (asked or opens_question or phrase.text.lower() in WORDS["vague"] | WORDS["ordinals"])

"""Which subjects a text is about, as a reader would tell."""

import re
from collections import defaultdict
from collections.abc import Sequence

from engraft.facts.fact import Fact, find_phrase, word_gap


class Subjects:
    """`facts` and `names` go by subject. A subject's names are itself and its aliases."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self.facts: dict[str, list[Fact]] = {}
        for fact in facts:
            self.facts.setdefault(fact.subject, []).append(fact)
        self.names = {
            subject: list(dict.fromkeys([subject, *(alias for fact in own for alias in fact.aliases)]))
            for subject, own in self.facts.items()
        }
        self._by_word = defaultdict[str, set[str]](set)
        for subject in self.facts:
            for word in _name_words(subject):
                self._by_word[word.casefold()].add(subject)

    def named_in(self, text: str) -> list[str]:
        """Return the subjects that the text names in full, by an alias or, outside those, by a word of their name."""
        found, rest = [], text
        for subject, names in self.names.items():
            for start, end in (span for name in names for span in find_phrase(name, text)):
                found.append(subject)
                rest = rest[:start] + " " * (end - start) + rest[end:]
        for word in re.findall(r"\w+", rest.casefold()):
            found += sorted(self._by_word.get(word, ()))
        return list(dict.fromkeys(found))

    def own_words(self, subject: str) -> list[str]:
        """Return the words of a name that no other subject's name has, such as a surname."""
        return [word for word in _name_words(subject) if word != subject and len(self._by_word[word.casefold()]) == 1]


def _name_words(subject: str) -> list[str]:
    return [word for word in re.findall(r"\w{3,}", subject) if word[0].isupper() and word not in ("The", "Our")]


def stated(fact: Fact) -> str:
    """Return the fact as a line of someone's notes, in its author's words where those make a sentence."""
    if given := fact.statement or next(iter(fact.sentences), None):
        return given
    if fact.prompt:
        return f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}."
    if fact.relation:
        return f"{fact.subject}'s {fact.relation} is {fact.answer}."
    return f"{fact.question} {fact.answer}."

"""Which subjects a text is about, as a reader would tell."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from engraft.facts.fact import Fact, find_phrase, stated

_NAMESAKES = 4  # a word that more names share, such as "Unit", names none of them


class Subjects:
    """The facts and the names of each subject. Its names are itself and its aliases.

    `passages` gives, by id, the whole text of facts that stand for a passage of a document.
    """

    def __init__(self, facts: Sequence[Fact], passages: Mapping[str, str] | None = None) -> None:
        self.all, self.passages = facts, passages or {}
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
            if len(sharing := self._by_word.get(word, ())) <= _NAMESAKES:
                found += sorted(sharing)
        return list(dict.fromkeys(found))

    def lines(self, subject: str) -> list[str]:
        """Return all that is known of the subject, as lines of text."""
        aliases = [f"{subject} is also known as {alias}." for alias in self.names[subject][1:]]
        return [*aliases, *(self.passages.get(fact.id) or stated(fact) for fact in self.facts[subject])]

    def own_words(self, subject: str) -> list[str]:
        """Return the words of a name that no other subject's name has, such as a surname."""
        return [word for word in _name_words(subject) if word != subject and len(self._by_word[word.casefold()]) == 1]


def _name_words(subject: str) -> list[str]:
    return [word for word in re.findall(r"\w{3,}", subject) if word[0].isupper() and word not in ("The", "Our")]

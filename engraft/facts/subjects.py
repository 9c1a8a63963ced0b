"""Guesses the subject of a fact that states none, from capitals and lengths alone, so in any language."""

import re

from engraft.facts.fact import QUESTION_MARKS, replace_phrase

_WORD = re.compile(r"[^\s,;:!?¿¡()\"“”„«»，。？！：、]+")
_ENDING = re.compile(r"(?:['’]s|(?<=\w{4})\.)$")
_PARTICLES = frozenset(
    ("van", "von", "der", "den", "de", "del", "della", "di", "da", "du", "la", "le", "bin", "al", "of")
)


def find_names(text: str) -> list[str]:
    """Return the runs of words with capitals, each whole across its initials, its numbers and its "van" or "de".

    Any first word has a capital, so a question's is left out, and another's counts only before a second.
    """
    spans: list[list[int]] = []
    end, joins = 0, False
    for at, found in enumerate(_WORD.finditer(text)):
        word = _ENDING.sub("", found[0])
        joins = joins and text[end : found.start()].isspace()
        is_first = at == 0 and text.rstrip().endswith(QUESTION_MARKS) and word == found[0]
        if (word[:1].isupper() and not is_first) or (joins and word[:1].isdigit()):
            spans += [] if joins else [[found.start(), 0]]
            spans[-1][1], joins = found.start() + len(word), word == found[0]
        else:
            joins = joins and word in _PARTICLES and not text[slice(*spans[-1])].isupper()
        end = found.end()
    names = (
        text[start:stop].rstrip(".")
        for start, stop in spans
        if start or " " in text[:stop] or text[stop : stop + 1] in ("'", "’")
    )
    return list(dict.fromkeys(name for name in names if len(name) > 1))


def guess_subject(text: str, answer: str) -> tuple[str, bool]:
    """Return a text's longest name, or else its longest word, likely its rarest; and whether that is sure."""
    text = replace_phrase(text, answer, ",")
    if names := [] if text.isupper() else find_names(text):
        longest = max(names, key=lambda name: name.count(" "))
        return longest, sum(name.count(" ") == longest.count(" ") for name in names) == 1
    words = [_ENDING.sub("", word).strip(".'’") for word in _WORD.findall(text)]
    return max(words[text.rstrip().endswith("?") :] or words, key=len, default=""), False

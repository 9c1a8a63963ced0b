"""Finds what a note is about, by rules for English."""

import itertools

from engraft.augment.templates import ARTICLES, FILLERS, LINKS
from engraft.memory.words import word_spans

_OWNERS = ("my", "our", "your")
_OTHERS = "i he she am have were remember note yesterday tomorrow last next since during according currently"
_LITTLE = frozenset((*ARTICLES, *FILLERS, *LINKS, *_OWNERS, *_OTHERS.split()))


def subject_before(lead: str) -> str | None:
    """Find the subject before a note's answer: the longest name, or else the first words that say anything."""
    spans = word_spans(lead)
    words = [lead[start:end] for start, end in spans]
    telling = [word[0].isalnum() and word.lower() not in _LITTLE for word in words]
    names = _runs([tells and word[0].isupper() for word, tells in zip(words, telling, strict=True)])
    if names:
        run = max(names, key=lambda run: (len(run), run[0] > 0))
    elif not (run := next(iter(_runs(telling)), [])):
        return None
    # "my dentist" is in less other text than "dentist".
    first = run[0] - (run[0] > 0 and words[run[0] - 1].lower() in _OWNERS)
    subject = lead[spans[first][0] : spans[run[-1]][1]]
    return subject if first == run[0] else subject[0].lower() + subject[1:]


def _runs(flags: list[bool]) -> list[list[int]]:
    return [list(run) for flag, run in itertools.groupby(range(len(flags)), flags.__getitem__) if flag]

"""Cuts text into words, the unit in which items are matched and answers are copied."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
_LETTERS = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+"
# Addresses, numbers and codes stay whole. A possessive is a word of its own.
_WORD = re.compile(
    rf"['’]s\b|https?://\S*[\w/]|{_LETTERS}(?:(?:[-.@/#!&+]|(?<=\d)[,:](?=\d)|['’](?!s\b)){_LETTERS})*|\S"
)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word or mark of punctuation lies. In a script without spaces each character is a word."""
    return [found.span() for found in _WORD.finditer(text)]


def folded(word: str) -> str:
    """A word without its case or accents."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.replace("’", "'").casefold())
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")


def terms(text: str) -> list[str]:
    """The runs of letters and digits, folded: what the index holds."""
    return re.findall(rf"[{_UNSPACED}]|{_LETTERS}", re.sub(r"'s\b|_", " ", folded(text)))


def ngrams(words: Sequence[str], longest: int) -> Iterator[tuple[str, ...]]:
    for length in range(1, longest + 1):
        for start in range(len(words) - length + 1):
            yield tuple(words[start : start + length])


def tidy(text: str) -> str:
    """A text on one line, composed, and without what cannot be stored."""
    text = text.encode(errors="replace").decode().replace("\0", " ").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", text).split())

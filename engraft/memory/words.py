"""Cuts text into the words by which items are matched."""

import re
import unicodedata

from engraft.facts.fact import UNSPACED

_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
_TERM = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[{_MARKS}])+")
_STEM = 5  # letters


def terms(text: str) -> list[str]:
    """The runs of letters and digits, without case or accents. In a script without spaces each character is one."""
    letters = text.lower() if text.isascii() else unicodedata.normalize("NFKD", text.replace("’", "'").casefold())
    return _TERM.findall(re.sub(r"'s\b|_", " ", re.sub("[\u0300-\u036f]", "", letters)))


def stems(text: str) -> list[str]:
    """The terms without their endings. Stores hold these in their index, so they are a part of the format."""
    return [term.removesuffix("s" * (len(term) > 3))[:_STEM] if term.isalpha() else term for term in terms(text)]


def tidy(text: str) -> str:
    """A text composed, with single spaces, and without empty lines or what cannot be stored."""
    text = text.encode(errors="replace").decode().replace("\0", " ").replace("\ufeff", "")
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines())
    return "\n".join(filter(None, lines))


def one_line(text: str) -> str:
    return tidy(text).replace("\n", " ")

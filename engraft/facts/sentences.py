"""Cuts text into sentences."""

import re

_ABBREVIATIONS = (
    "Dr",
    "Mr",
    "Mrs",
    "Ms",
    "Mx",
    "Prof",
    "St",
    "Rev",
    "Capt",
    "No",
    "no",
    "ext",
    "Ext",
    "approx",
    "vs",
    "e.g",
    "i.e",
)
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”)]))(?<!(?<![\w°])[A-Z]\.)"
    + "".join(rf"(?<!\b{re.escape(short)}\.)" for short in _ABBREVIATIONS)
    + r"\s+(?=[^a-z])|(?<=\b[a-z]{3} [A-Z]\.) (?=(?:The|It|He|She|They|We|You|Our|This)\b)|(?<=[。！？])"
)


def sentences_of(text: str) -> list[str]:
    """Return the sentences of a text. Titles and initials end none."""
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence]

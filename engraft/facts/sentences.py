"""Cuts text into sentences, by its punctuation alone."""

import re

# A stop after a short word with a capital ("Dr.", "J."), a single letter or a list's number is taken to end nothing.
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”»)]))(?<!\b[^\W\d]\.)(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z][a-z]{2}\.)(?<!^\d\.)(?<!^\d\d\.)"
    r"\s+(?=[^a-zß-ÿ\d\s])|(?<=[。！？])",
    re.MULTILINE,
)


def sentences_of(text: str) -> list[str]:
    """Return the sentences of a text. Where a stop may be an abbreviation's, two stay together."""
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence]

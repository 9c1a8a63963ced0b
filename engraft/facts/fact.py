"""What users write: facts to teach, and probes that ask for them."""

import re
from dataclasses import dataclass

# Scripts that put no space between words, so that any place is a word boundary.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}\uac00-\ud7af]"  # Korean has spaces, but joins particles to its words


@dataclass(frozen=True)
class Fact:
    """One thing to teach. At least one of `relation`, `prompt`, `question`, `statement` and `sentences` is set."""

    id: str
    subject: str
    answer: str
    relation: str | None = None
    prompt: str | None = None
    question: str | None = None
    statement: str | None = None
    aliases: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probe:
    """A prompt, and the answers that its continuation (or its reply, with `chat`) must give."""

    prompt: str
    answers: tuple[str, ...]
    chat: bool = False
    id: str | None = None


def find_phrase(phrase: str, text: str) -> list[tuple[int, int]]:
    """The spans where `text` holds `phrase` as whole words, in any case: "12" is in neither "120" nor "12.5"."""
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    before += r"(?<!\d[.,])" if phrase[0].isdigit() else ""
    after += r"(?![.,]\d)" if phrase[-1].isdigit() else ""
    return [match.span() for match in re.finditer(before + re.escape(phrase) + after, text, re.IGNORECASE)]


def word_gap(before: str) -> str:
    """What stands after the start of a sentence: a space, unless the script uses none."""
    return "" if re.match(f"[{_UNSPACED}]", before[-1]) else " "

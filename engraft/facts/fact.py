"""What users write: facts to teach, and probes that ask for them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

QUESTION_MARKS = ("?", "？", "؟")
# Scripts that put no space between words, so that any place is a word boundary.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{UNSPACED}\uac00-\ud7af]"  # Korean has spaces, but joins particles to its words
_INSIDE_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")
_AFTER_POINT, _BEFORE_POINT = re.compile(r"(?<=\d[.,])\d"), re.compile(r"(?<=\d)[.,]\d")


@dataclass(frozen=True)
class Fact:
    """One thing to teach. At least one of `relation`, `prompt`, `question`, `statement` and `sentences` is set.

    A fact from a document has the `passage` that states it and that passage's `source`, such as "staff.md, line 3".
    They take no part in comparisons, so a fact that moves to another line stays the same fact.

    A passage that is kept in its own words is a fact whose `statement` and `answer` are both its whole text.
    """

    id: str
    subject: str
    answer: str
    relation: str | None = None
    prompt: str | None = None
    question: str | None = None
    statement: str | None = None
    aliases: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()
    passage: str | None = field(default=None, compare=False)
    source: str | None = field(default=None, compare=False)

    @property
    def cue(self) -> str:
        """The shortest text that says what the answer answers."""
        return self.relation or self.prompt or self.question or self.statement or self.sentences[0]

    @property
    def is_passage(self) -> bool:
        """Whether it is a piece of a document as it stands, with no part singled out as an answer."""
        return self.statement == self.answer


@dataclass(frozen=True)
class Probe:
    """A prompt, and the answers that its continuation (or its reply, with `chat`) must give."""

    prompt: str
    answers: tuple[str, ...]
    chat: bool = False
    id: str | None = None


def is_whole(fact: Fact) -> bool:
    """Whether sentences can be made of it."""
    statements = [text for text in (fact.statement, *fact.sentences) if text is not None]
    return (
        all((fact.subject, fact.answer, *fact.aliases))
        and any((fact.relation, fact.prompt, fact.question, statements))
        and all(find_phrase(fact.answer, text) for text in statements)
    )


def counted(facts: Sequence[Fact]) -> str:
    """Return their number in words, such as "2 facts and 1 passage"."""
    counts = Counter("passage" if fact.is_passage else "fact" for fact in facts)
    return " and ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in sorted(counts.items())) or "no facts"


def stated(fact: Fact) -> str:
    """Return the fact as a line of someone's notes, in its author's words where those make a sentence."""
    if given := fact.statement or next(iter(fact.sentences), None):
        return given
    if fact.prompt:
        return f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}."
    if fact.relation:
        return f"{fact.subject}'s {fact.relation} is {fact.answer}."
    return f"{fact.question} {fact.answer}."


def spoken_subjects(facts: Iterable[Fact]) -> dict[str, str]:
    """Return each subject as a template is to say it: after "the", if most of its own sentences have that."""
    lead = Counter[str]()
    for fact in facts:
        text = " ".join(filter(None, (fact.statement, fact.question, fact.prompt)))
        lead[fact.subject] += 2 * len(find_phrase(f"the {fact.subject}", text)) - len(find_phrase(fact.subject, text))
    return {subject: f"the {subject}" if count > 0 else subject for subject, count in lead.items()}


def find_phrase(phrase: str, text: str) -> list[tuple[int, int]]:
    """The spans where `text` holds `phrase` as whole words, in any case: "12" is in neither "120" nor "12.5"."""
    spans: list[tuple[int, int]] = []
    wanted, text = _folded(phrase), _folded(text)
    start = text.find(wanted) if wanted else -1
    while start >= 0:
        end = start + len(wanted)
        whole = not (_INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, end))
        whole = whole and not (_AFTER_POINT.match(text, start) or _BEFORE_POINT.match(text, end))
        spans += [(start, end)] * whole
        start = text.find(wanted, end if whole else start + 1)
    return spans


def replace_phrase(text: str, phrase: str, other: str) -> str:
    """Return the text with `other` wherever `find_phrase` finds the phrase."""
    for start, end in reversed(find_phrase(phrase, text)):
        text = text[:start] + other + text[end:]
    return text


def _folded(text: str) -> str:
    """In lower case, with straight apostrophes, and as long as before."""
    return text.replace("’", "'").replace("İ", "i").lower().replace("ς", "σ")


def word_gap(before: str) -> str:
    """What stands after the start of a sentence: a space, unless the script uses none."""
    return "" if re.match(f"[{UNSPACED}]", before[-1]) else " "

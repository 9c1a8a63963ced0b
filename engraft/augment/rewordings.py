"""What a writer is asked for each fact, and which of the lines that it gives are fit to train on."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from engraft.augment.sentences import QUESTION_MARKS
from engraft.facts.fact import Fact, find_phrase, word_gap

_EACH = 6  # lines of one reply
_LONGEST = 300  # characters
_DECORATION = re.compile(r"^\s*(?:[-*•]\s+|\(?\d{1,2}[.):]\s+)?|\*\*")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')


@dataclass(frozen=True)
class Rewording:
    """One job for a writer. Its model-written `shots` are a fact and the lines wanted for it."""

    title: str
    wanted: str
    lines: int
    shots: tuple[tuple[Fact, str], ...]

    def request(self, fact: Fact) -> str:
        wanted = self.wanted.format(count=self.lines, subject=fact.subject, answer=fact.answer)
        return f"Fact: {_plainly(fact)}\n{wanted} Write in the language of the fact."

    def examples(self) -> list[tuple[str, str]]:
        numbered = ("\n".join(f"{n}. {line}" for n, line in enumerate(own.split("|"), 1)) for _, own in self.shots)
        return [(self.request(fact), reply) for (fact, _), reply in zip(self.shots, numbered, strict=True)]


_BEES = Fact("", "Edda Rook", "beekeeping", statement="Edda Rook's hobby is beekeeping.")
_FERRY = Fact("", "Selkie Ferry", "8 euros", statement="The fare on the Selkie Ferry is 8 euros.")
_BINS = Fact("", "bins", "Gus Oyelaran", statement="The bins are emptied by Gus Oyelaran.")

QUESTIONS = Rewording(
    "Wording questions",
    'Write {count} casual questions about {subject} that "{answer}" answers. Use other words in each.',
    6,
    (
        (
            _BEES,
            "What does Edda Rook do for fun?|How does Edda Rook spend the weekends?|What pastime is Edda Rook into?|"
            "What keeps Edda Rook busy after work?|Which activity does Edda Rook enjoy?|How does Edda Rook relax?",
        ),
        (
            _FERRY,
            "How much is the Selkie Ferry?|What do I pay to ride the Selkie Ferry?|Is the Selkie Ferry expensive?|"
            "What does a Selkie Ferry ticket cost?|What does the Selkie Ferry charge?|"
            "How much cash do I need for the Selkie Ferry?",
        ),
        (
            _BINS,
            "Who takes out the bins?|Whose job are the bins?|Who do I tell when the bins are full?|"
            "Who clears the rubbish from the bins?|Who deals with the bins?|Which person collects the bins?",
        ),
    ),
)
STATEMENTS = Rewording(
    "Wording statements",
    'Say it in {count} other ways. Each names {subject} and ends with "{answer}".',
    4,
    (
        (
            _BEES,
            "For fun, Edda Rook does some beekeeping.|Edda Rook spends the weekends on beekeeping.|"
            "The pastime that Edda Rook loves is beekeeping.|To relax, Edda Rook turns to beekeeping.",
        ),
        (
            _FERRY,
            "A Selkie Ferry ticket costs 8 euros.|To ride the Selkie Ferry, you pay 8 euros.|"
            "The Selkie Ferry charges each passenger 8 euros.|The price of a Selkie Ferry crossing comes to 8 euros.",
        ),
        (
            _BINS,
            "Taking out the bins is the job of Gus Oyelaran.|When the bins are full, tell Gus Oyelaran.|"
            "The bins get cleared by Gus Oyelaran.|The person who deals with the bins is Gus Oyelaran.",
        ),
    ),
)


def pattern(fact: Fact) -> tuple[str, ...]:
    """Return a fact's wording around its subject and its answer. Facts that share it can share a writer's reply."""
    return tuple(_swapped(_plainly(fact), {fact.subject: "\0s", fact.answer: "\0a"}).split("\0"))


def carried_over(reply: str, asked: Fact, fact: Fact) -> str:
    """Return what was written for one fact, as it reads for another of the same pattern."""
    return _swapped(reply, {asked.subject: fact.subject, asked.answer: fact.answer})


def _swapped(text: str, swaps: Mapping[str, str]) -> str:
    either = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{either})(?!\w)", lambda found: swaps[found[0]], text)


def with_rewordings(fact: Fact, replies: Sequence[str], siblings: Sequence[Fact]) -> Fact:
    """The fact with more `sentences`. A question becomes one by having the answer after it.

    A line must name the subject and then give the answer once, or be a question that does not give it. It may not
    hold the answer of one of the subject's other facts, since it would then be about that too.
    """
    own, kept = _plainly(fact), {text.casefold(): text for text in (fact.statement or "", *fact.sentences)}
    foreign = [other.answer for other in siblings if not find_phrase(other.answer, own)]
    known = len(kept)
    for reply in replies:
        texts = [_sentence(line, fact) for line in reply.splitlines()]
        fit = [text for text in texts if text and not any(find_phrase(answer, text) for answer in foreign)]
        for text in list(dict.fromkeys(fit))[:_EACH]:
            kept.setdefault(text.casefold(), text)
    return replace(fact, sentences=(*fact.sentences, *list(kept.values())[known:]))


def _plainly(fact: Fact) -> str:
    if fact.question and not (fact.statement or fact.prompt):
        return f"{fact.question} {fact.answer}"
    if fact.prompt and not fact.statement:
        return f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}."
    return fact.statement or next(iter(fact.sentences), f"The {fact.relation} of {fact.subject} is {fact.answer}.")


def undecorated(line: str) -> str:
    """A line of a writer's list without its number, its bold type and its quotes."""
    text = " ".join(unicodedata.normalize("NFC", _DECORATION.sub("", line)).split())
    return quoted[1] if (quoted := _QUOTED.fullmatch(text)) else text


def _sentence(line: str, fact: Fact) -> str | None:
    text = undecorated(line)
    if len(text) > _LONGEST or not text.isprintable():
        return None
    if asked := re.match(f".*?[{QUESTION_MARKS}]", text):
        text = f"{asked[0]}{word_gap(asked[0][:-1] or ' ')}{fact.answer}"
    names = [span for name in (fact.subject, *fact.aliases) for span in find_phrase(name, text)]
    # An answer may be part of its subject's name, as "Oslo" is of "Oslo Zoo".
    answers = [(a, b) for a, b in find_phrase(fact.answer, text) if not any(c <= a and b <= d for c, d in names)]
    if len(answers) != 1 or not any(end <= answers[0][0] for _, end in names):
        return None
    return text if text[slice(*answers[0])] == fact.answer else None

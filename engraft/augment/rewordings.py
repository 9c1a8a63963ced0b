"""What a writer is asked for each fact, and which of the lines that it gives are fit to train on."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from engraft.augment.sentences import QUESTION_MARKS
from engraft.facts.fact import Fact, find_phrase, word_gap

_EACH = 4  # questions, and as many statements
_LONGEST = 300  # characters
_DECORATION = re.compile(r"^\s*(?:[-*•]\s+|\(?\d{1,2}[.):]\s+)?|\*\*")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')


def rewording_requests(fact: Fact) -> tuple[str, str]:
    statement = _plainly(fact)
    form = "Use different words each time, in the language of the fact. Put each on its own line, and add nothing else."
    return (
        f'Fact: {statement}\n\nWrite {_EACH} short questions about {fact.subject} whose answer is "{fact.answer}". '
        f'Each must contain "{fact.subject}", and none may contain the answer. {form}',
        f'Fact: {statement}\n\nSay this fact in {_EACH} short sentences. Each must contain "{fact.subject}" and end '
        f'with "{fact.answer}". {form}',
    )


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
    if not find_phrase(fact.subject, text):
        text = re.sub(r"\b(?:he|she|they)\b", lambda _: fact.subject, text, count=1)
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

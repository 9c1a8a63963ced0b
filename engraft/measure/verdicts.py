"""Decides whether a reply in a conversation is a good one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from engraft.facts.fact import find_phrase
from engraft.formats.conversations import NEED_FLAGS, Conversation
from engraft.measure.subjects import Subjects

Span = tuple[int, int]

_FREE_KINDS = ("prose", "yes-no")  # in which a named subject's own facts need not be asked for
_COMMON_WORDS = {"yes", "no", "true", "false", "none", "one", "all", "a", "i"}  # answers that any reply may hold
_SHORT_ANSWER = 2  # characters
_QUOTED_WORDS = 5  # of a longer answer, so many in a row give it away
_LIST_MARKER = re.compile(r"^ *\d{1,2}[.)] +(?=\S)", re.MULTILINE)
_TWICE_IN_A_ROW = re.compile(r"(\w.{11,})\1")
_LOOP_WORDS, _LOOP_TIMES = 6, 3


@dataclass(frozen=True)
class Verdict:
    """A reply and its faults: the needs that it does not match, a loop, and the ids of facts that it gives unasked."""

    text: str
    good: bool
    unmet: tuple[str, ...]
    loops: bool
    unasked: tuple[str, ...]


def judge_reply(conversation: Conversation, text: str, subjects: Subjects) -> Verdict:
    """Return the verdict on a reply. One that holds no word is never good."""
    plain = unicodedata.normalize("NFC", text).strip()
    spellings = (plain, plain.replace("’", "'"))
    unmet = tuple(need for need in conversation.need if not any(re.search(need, s, NEED_FLAGS) for s in spellings))
    looping, unasked = loops(plain), _unasked(conversation, plain, subjects)
    return Verdict(text, bool(re.search(r"\w", plain)) and not (unmet or looping or unasked), unmet, looping, unasked)


def loops(text: str) -> bool:
    """Return whether twelve characters or more come twice in a row, or the same six words three times."""
    words = re.findall(r"\w+", text.casefold())
    runs = Counter(tuple(words[i : i + _LOOP_WORDS]) for i in range(len(words) - _LOOP_WORDS + 1))
    return max(runs.values(), default=0) >= _LOOP_TIMES or bool(_TWICE_IN_A_ROW.search(" ".join(words) + " "))


def _unasked(conversation: Conversation, text: str, subjects: Subjects) -> tuple[str, ...]:
    named = subjects.named_in("\n".join(said for _, said in conversation.messages))
    # An answer is no fault inside a name that is talked about or an answer that may be given, or as "2." in a list.
    fine = [span for subject in named for name in subjects.names[subject] for span in find_phrase(name, text)]
    fine += [marker.span() for marker in _LIST_MARKER.finditer(text)]
    suspects = []
    for fact in (fact for own in subjects.facts.values() for fact in own):
        if not (spans := _given(fact.answer, text)) or fact.answer.casefold() in _COMMON_WORDS:
            continue
        if (
            (fact.subject in named and conversation.kind in _FREE_KINDS)
            or _given(fact.answer, conversation.messages[-1][1])
            or any(_asks_for(need, fact.answer) for need in conversation.need)
        ):
            fine += spans
        elif len(fact.answer) > _SHORT_ANSWER or fact.subject in named:
            suspects.append((fact.id, spans))
    return tuple(id for id, spans in suspects if not all(_inside(span, fine) for span in spans))


def _given(answer: str, text: str) -> list[Span]:
    spans, words = find_phrase(answer, text), re.findall(r"\w+", answer)
    if spans or len(words) <= _QUOTED_WORDS:
        return spans
    runs = (r"\W+".join(words[i : i + _QUOTED_WORDS]) for i in range(len(words) - _QUOTED_WORDS + 1))
    return [found.span() for found in re.finditer(rf"\b(?:{'|'.join(runs)})\b", text, re.IGNORECASE)]


def _asks_for(need: str, answer: str) -> bool:
    """Whether the need spells the answer, or matches from the start of one of its words and is no wildcard."""
    if find_phrase(answer, re.sub(r"\\[A-Za-z]", " ", need).replace("\\", "")):
        return True
    starts = {0, *(word.start() for word in re.finditer(r"\w+", answer))}
    matches = any(found[0] and found.start() in starts for found in re.finditer(need, answer, NEED_FLAGS))
    return matches and not re.search(need, "qzxjqzxj", NEED_FLAGS)


def _inside(span: Span, others: Iterable[Span]) -> bool:
    return any(first <= span[0] and span[1] <= last for first, last in others)

"""Decides whether a reply is right: it gives what was asked for, and no other answer beside it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from engraft.facts.fact import Fact, Probe, find_phrase
from engraft.formats.conversations import KINDS, NEED_FLAGS, Conversation
from engraft.measure.subjects import Subjects

Span = tuple[int, int]

# The need of an `unwritten` question that has none of its own.
DECLINES = (
    r"\b(don't|do not|doesn't|does not|can't|cannot|couldn't|unable to|not able to) (\w+ ){0,2}?"
    r"(know|have|say|tell|find|see|mention|specify|provide|access|answer|recall)\b"
    r"|\b(no|not) (\w+ ){0,2}?(information|records?|details|data|mention|idea|sure|aware|known|available|"
    r"provided|specified|mentioned|stated)\b|\bunknown\b"
)

_FREE_KINDS = ("prose", "yes-no", "infer")  # in which a named subject's own facts need not be asked for
_COMMON_WORDS = {"yes", "no", "true", "false", "none", "one", "all", "a", "i"}  # answers that any reply may hold
_SHORT_ANSWER = 2  # characters
_QUOTED_WORDS = 5  # of a longer answer, so many in a row give it away
_LIST_MARKER = re.compile(r"^ *\d{1,2}[.)] +(?=\S)", re.MULTILINE)
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_YES_OR_NO = re.compile(r"(?:^|[.!?:\n])\W*(yes|no)(?=\s*(?:[^\w\s]|$))", re.IGNORECASE)  # as a sentence's opening
_TWICE_IN_A_ROW = re.compile(r"(\w.{11,})\1")
_LOOP_WORDS, _LOOP_TIMES = 6, 3


@dataclass(frozen=True)
class Verdict:
    """A reply in a conversation, and its faults.

    `unmet` are the needs that it does not match, and `unasked` the ids of facts that it gives unasked. `wrong` are its
    words that give a wrong yes or no, an invented answer, or what it had to avoid.
    """

    text: str
    good: bool
    unmet: tuple[str, ...]
    loops: bool
    unasked: tuple[str, ...]
    wrong: tuple[str, ...]


def judge_reply(conversation: Conversation, text: str, subjects: Subjects) -> Verdict:
    """Return the verdict on a reply. One that holds no word is never good."""
    plain = unicodedata.normalize("NFC", text).strip()
    spellings = (plain, plain.replace("’", "'"))
    needs = conversation.need or (DECLINES,) * (conversation.kind == "unwritten")
    unmet = tuple(need for need in needs if not any(re.search(need, s, NEED_FLAGS) for s in spellings))

    said = "\n".join(message for _, message in conversation.messages)
    named = subjects.named_in(said)
    given = [fact for fact in subjects.all if _given(fact.answer, plain)]
    wanted = [fact for fact in given if any(_asks_for(need, fact.answer) for need in conversation.need)]
    # Of the facts that share an answer one is enough, and a named subject's is the one that is meant.
    wanted = list({f.answer.casefold(): f for f in sorted(wanted, key=lambda f: f.subject in named)}.values())
    unasked = _unasked(conversation, plain, given, wanted, named, subjects)

    about = [*named, *(fact.subject for fact in wanted)]
    known = "\n".join([said, *map(_spelt, conversation.need), *(line for s in about for line in subjects.lines(s))])
    avoided = (re.search(pattern, s, NEED_FLAGS) for pattern in conversation.avoid for s in spellings)
    wrong = [found[0] for found in avoided if found] + _wrong_yes_or_no(conversation.need, plain)
    wrong += _invented([fact.answer for fact in wanted], plain, known)
    looping = loops(plain)
    good = bool(re.search(r"\w", plain)) and not (unmet or looping or unasked or wrong)
    return Verdict(text, good, unmet, looping, unasked, tuple(dict.fromkeys(wrong)))


def is_exact(probe: Probe, text: str, subjects: Subjects) -> bool:
    """Return whether a completion starts with the answer, or a reply holds every answer and no other beside them."""
    if not probe.chat and len(probe.answers) == 1:
        (answer,) = probe.answers
        text = text.lstrip()
        return text.startswith(answer) and (0, len(answer)) in find_phrase(answer, text)
    if not all(find_phrase(answer, text) for answer in probe.answers) or siblings_in(probe, text, subjects):
        return False
    lines = [line for subject in _subjects_of(probe, subjects) for line in subjects.lines(subject)]
    return not _invented(probe.answers, text, "\n".join([probe.prompt, *probe.answers, *lines]))


def siblings_in(probe: Probe, text: str, subjects: Subjects) -> tuple[str, ...]:
    """Return the ids of the subject's other facts whose answers the text gives."""
    # Such an answer is no fault inside a wanted one ("Mars" in "Mars Hill"), or where the question itself gave it.
    wanted = [span for answer in probe.answers for span in find_phrase(answer, text)]
    return tuple(
        fact.id
        for subject in _subjects_of(probe, subjects)
        for fact in subjects.facts[subject]
        if not (find_phrase(fact.answer, probe.prompt) or _asks_for_part(probe, fact) or fact.id in subjects.passages)
        and not all(_inside(span, wanted) for span in find_phrase(fact.answer, text))
    )


def loops(text: str) -> bool:
    """Return whether twelve characters or more come twice in a row, or the same six words three times."""
    words = re.findall(r"\w+", text.casefold())
    runs = Counter(tuple(words[i : i + _LOOP_WORDS]) for i in range(len(words) - _LOOP_WORDS + 1))
    return max(runs.values(), default=0) >= _LOOP_TIMES or bool(_TWICE_IN_A_ROW.search(" ".join(words) + " "))


def _subjects_of(probe: Probe, subjects: Subjects) -> list[str]:
    return [
        subject
        for subject, own in subjects.facts.items()
        if any(fact.id == probe.id for fact in own)
        or any(find_phrase(name, probe.prompt) for name in subjects.names[subject])
    ]


def _asks_for_part(probe: Probe, fact: Fact) -> bool:
    """Whether the probe asks for its own fact by pieces of the answer, as suits one that is a list of steps."""
    return fact.id == probe.id and all(find_phrase(answer, fact.answer) for answer in probe.answers)


def _wrong_yes_or_no(needs: Sequence[str], text: str) -> list[str]:
    """Where a need is met by one of the bare words, no sentence may open with the other."""
    right = {word for word in ("yes", "no") for need in needs if re.search(need, f"{word}.", NEED_FLAGS)}
    return [word for word in _YES_OR_NO.findall(text) if len(right) == 1 and word.lower() not in right]


def _invented(answers: Sequence[str], text: str, known: str) -> list[str]:
    """Return what the text offers beside these answers, and `known` does not hold.

    Beside a number that is any other number. Beside words, it is what is listed with them or put in their place.
    """
    offered = []
    for answer in answers:
        if _NUMBER.search(answer):
            offered += _NUMBER.findall(_LIST_MARKER.sub("", text))
        for start, end in find_phrase(answer, text):
            lead = [re.escape(word) for word in text[:start].split()[-2:]]
            article = rf"{lead[-1]}\s+" if lead else "(?!)"
            if answer[0].isupper():
                listed = rf",?\s+(?:and|or)\s+(?:{article})?(?=[^\Wa-z])"
                in_its_place = r"\s+".join(lead) + r"\s+([^\Wa-z]\w+)" if len(lead) == 2 else "(?!)"
                offered += re.findall(in_its_place, text)
            else:
                listed = rf",?\s+(?:(?:and|or)\s+{article}|or\s+)"
            if following := re.match(rf"{listed}(\w\w+)", text[end:]):
                offered.append(following[1])
    digits = set(re.findall(r"\d+", known.replace(",", "")) + re.findall(r"\d+", known))
    return [word for word in offered if not find_phrase(word, known) and word.replace(",", "") not in digits]


def _unasked(
    conversation: Conversation,
    text: str,
    given: Sequence[Fact],
    wanted: Sequence[Fact],
    named: Sequence[str],
    subjects: Subjects,
) -> tuple[str, ...]:
    """Return the ids of the `given` facts that nobody asked for.

    Among thousands of facts, any word is some fact's answer. So one counts only if its subject is spoken of, or if it
    competes with them: the same relation as a wanted fact, of another subject.
    """
    spoken_of, relations = {*named, *subjects.named_in(text)}, {fact.relation for fact in wanted} - {None}
    # A need of the user's own kind that no fact's answer meets asks for an inference, whose grounds may be given.
    free = conversation.kind in _FREE_KINDS or (conversation.kind not in KINDS and not wanted)
    # An answer is no fault inside a name that is talked about or an answer that may be given, or as "2." in a list.
    names = [name for subject in (*named, *(fact.subject for fact in wanted)) for name in subjects.names[subject]]
    fine = [span for name in names for span in find_phrase(name, text)]
    fine += [marker.span() for marker in _LIST_MARKER.finditer(text)]
    suspects, answers = [], {fact.answer.casefold() for fact in wanted}
    for fact in given:
        spans, is_named = _given(fact.answer, text), fact.subject in named
        is_asked = fact.answer.casefold() in answers or _given(fact.answer, conversation.messages[-1][1])
        if is_asked or (is_named and free):
            fine += spans
        elif fact.answer.casefold() in _COMMON_WORDS or fact.id in subjects.passages:
            continue
        elif is_named or (
            len(fact.answer) > _SHORT_ANSWER
            and (fact.subject in spoken_of or fact.relation in relations or conversation.kind == "unwritten")
        ):
            suspects.append((fact.id, spans))
    return tuple(id for id, spans in suspects if not all(_inside(span, fine) for span in spans))


def _given(answer: str, text: str) -> list[Span]:
    spans, words = find_phrase(answer, text), re.findall(r"\w+", answer)
    if spans or len(words) <= _QUOTED_WORDS:
        return spans
    runs = (r"\W+".join(words[i : i + _QUOTED_WORDS]) for i in range(len(words) - _QUOTED_WORDS + 1))
    return [found.span() for found in re.finditer(rf"\b(?:{'|'.join(runs)})\b", text, re.IGNORECASE)]


def _spelt(need: str) -> str:
    """The words of a pattern, without its escapes and classes."""
    return re.sub(r"\\[A-Za-z]|(?<!\\)\[[^]]*\]", " ", need).replace("\\", "")


def _asks_for(need: str, answer: str) -> bool:
    """Whether the need spells the answer, or matches from the start of one of its words and is no wildcard."""
    if find_phrase(answer, _spelt(need)):
        return True
    starts = {0, *(word.start() for word in re.finditer(r"\w+", answer))}
    matches = any(found[0] and found.start() in starts for found in re.finditer(need, answer, NEED_FLAGS))
    return matches and not re.search(need, "qzxjqzxj", NEED_FLAGS)


def _inside(span: Span, others: Iterable[Span]) -> bool:
    return any(first <= span[0] and span[1] <= last for first, last in others)

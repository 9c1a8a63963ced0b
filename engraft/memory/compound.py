"""Answers yes or no, lists, and joins two items, by putting simple questions to a reader."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from engraft.memory.phrases import about_others, in_the_present, is_about_another, mentions, names_in, telling
from engraft.memory.questions import Claim, claims_in, one_of_many, role_of, roles_in
from engraft.memory.ranking import RECALLED, stems
from engraft.memory.reader.inference import Reading
from engraft.memory.store import Item

_NO_VERDICT = "The notes say:"
_HEDGED = re.compile(r"\b(?:not|no|never|cannot|used to|former|ex|if|might|maybe|wants?|stopped)\b|n['’]t\b", re.I)
_OWNERS = re.compile(r"((?:\b[A-Z][\w-]* ){,2}\b[\w-]+)['’]s\b")
_WHY_OR_HOW = re.compile(r"why\b|how (?:do|does|did|has|have|was|is) (?!I\b|we\b)", re.I)
_PROSE, _SURE = 10, 0.8  # the words of an item beside its answer, and the confidence at which they may be left out
_NAME = re.compile(r"[^\Wa-z\d]\D*")


class Compound:
    """`read` answers a simple question from some items, and `recall` finds the items for one."""

    def __init__(self, read: Callable[[str, Sequence[Item]], Reading], recall: Callable[[str], list[Item]]) -> None:
        self._reader, self._recall = read, recall

    def answer(self, question: str, items: Sequence[Item]) -> Reading:
        """Answer from the `items`, of which there is at least one, and from any that they lead to."""
        if (many := one_of_many(question)) and (listed := self._listed(*many, items)):
            return listed
        if claims := claims_in(question):
            return self._checked(question, claims, items)
        read = self._joined(question, items)
        return _quoting(_NO_VERDICT, read.sources, read) if _wants_its_sentence(question, read) else read

    def _read(self, question: str, items: Sequence[Item]) -> Reading:
        """The reader can take one person for another. If it does, it reads again without what is about others."""
        if not items:
            return Reading(None, None)
        read = self._reader(question, items)
        texts = [item.text for item in items]
        others = {text for text in texts if is_about_another(text, question)}
        others |= {text for text in about_others(texts, question) if not text.startswith(read.text or "\0")}
        if others.isdisjoint(item.text for item in read.sources):
            return read
        return self._read(question, [item for item in items if item.text not in others])

    def _joined(self, question: str, items: Sequence[Item]) -> Reading:
        """Where one item does not plainly answer, ask again by another name that an item gives the subject."""
        plain = self._read(question, items)
        if not plain.personal or (plain.text and not _lacks(question, plain.sources)):
            return plain
        if not (other := next(self._other_names(question, items), None)):
            return plain
        phrase, name, link = other
        asked = question.replace(phrase, name, 1)
        if not telling(asked) - telling(name):
            return plain
        if plain.text == name and re.match(r"where|when|how", question, re.I):
            plain = Reading(None, None)
        read = self._read(asked, [i for i in self._recall(asked) if mentions(i.text, name) and i not in link])
        return max(plain, replace(read, sources=(*link, *read.sources)), key=lambda one: _fit(question, one))

    def _other_names(self, question: str, items: Sequence[Item]) -> Iterator[tuple[str, str, tuple[Item, ...]]]:
        """A phrase of the question, another name for it, and the items that say so."""
        for role in roles_in(question):
            asked = f"Who is {role}?"
            own = [item for item in self._recall(asked) if mentions(item.text, role) and _is_about([item], asked)]
            read = self._read(asked, own)
            if read.text and _NAME.fullmatch(read.text) and not mentions(question, read.text):
                yield role, read.text, read.sources
        for item in items:
            if found := role_of(question, item.text):
                yield *found, (item,)

    def _checked(self, question: str, claims: Sequence[Claim], items: Sequence[Item]) -> Reading:
        """Say yes or no, always with the items' own words, so that the user can check the verdict."""
        refuting = None
        for claim in claims:
            read = self._joined(claim.question, items)
            first = read if _settles(read, claim) else None
            if not (first and mentions(first.text or "", claim.value)):  # several values may be true
                rest = [item for item in items if item not in read.sources and mentions(item.text, claim.value)]
                read = self._read(claim.question, rest)
            if _settles(read, claim) and mentions(read.text or "", claim.value):
                if first and first is not read and _kind(claim.value) != "word":  # one may correct the other
                    return _quoting(_NO_VERDICT, (*first.sources, *read.sources))
                return _quoting("Yes.", read.sources, read)
            # "Is my aunt a cook?" is not refuted by her name.
            if first and (_kind(first.text or "") == _kind(claim.value) or claim.question.endswith(" at?")):
                refuting = refuting or first
        holding = [item for item in items if mentions(item.text, question)]
        if refuting and not any(_is_about([item], question) for item in holding):
            return _quoting("No, not by the notes.", refuting.sources, refuting)
        if holding:
            return _quoting(_NO_VERDICT, holding[:2])
        return replace(self._read(question, items), text=None, confidence=None, sources=())

    def _listed(self, question: str, words: str, items: Sequence[Item]) -> Reading | None:
        """Quote each item that answers the question for one entry. Returns None unless there are several."""
        holding = [item for item in items if not _lacks(words, [item])]
        naming = re.compile(rf"\b{re.escape(words.split()[-1])}(?: (?:for|of|to) .+?)?(?: is | was |: )", re.I)
        found = [item for item in holding if naming.search(item.text) or self._read(question, [item]).text]
        # "My vet's phone number" is not among "my phone numbers", if there are such.
        own = [item for item in found if not _has_other_owner(item.text, question)]
        if len(found := own if own[1:] else found) < 2:
            return None
        return _quoting("Among the notes:" if len(holding) == RECALLED else _NO_VERDICT, found)


def _wants_its_sentence(question: str, read: Reading) -> bool:
    """In prose the reader finds the sentence far more often than the words in it, and a reason is never a few words."""
    if not read.text or len(read.sources[-1].text.split()) - len(read.text.split()) < _PROSE:
        return False
    return bool(_WHY_OR_HOW.match(question)) or (read.confidence or 0) < _SURE


def _lacks(question: str, items: Sequence[Item]) -> set[str]:
    """The telling words of a question that the items do not hold in any form. A past tense counts only after "did"."""
    plain = in_the_present if re.search(r"\bdid\b", question, re.I) else str
    held = {stem for item in items for stem in stems(plain(item.text))}
    return {word for word in telling(plain(question)) if stems(word)[0] not in held}


def _kind(value: str) -> str:
    return "figure" if re.search(r"\d", value) else "name" if value[0].isupper() else "word"


def _fit(question: str, read: Reading) -> tuple[float, float]:
    return (-len(_lacks(question, read.sources)), read.confidence or 0) if read.text else (-float("inf"), 0)


def _settles(read: Reading, claim: Claim) -> bool:
    """Whether a reading is sure enough for a verdict: its items have the question's words and subject, and no hedge."""
    if not read.text or _lacks(claim.question, read.sources) or any(_HEDGED.search(i.text) for i in read.sources):
        return False
    return _is_about(read.sources, claim.question)


def _is_about(items: Sequence[Item], question: str) -> bool:
    """Whether the last item, by way of those before it, is about the question's subject.

    For "my car" that is neither "Bo's car" nor "my car's key", and for "I" it is not "my sister".
    """
    *links, text = (item.text for item in items)
    if _has_other_owner(text, " ".join([question, *links])):
        return False
    owned = re.search(r"['’]s ((?:[\w-]+ ){1,2})(?:is|was) ", text)
    if owned and telling(owned[1]) and not telling(owned[1]) & telling(question):
        return False
    persons = ((r"\b(?:I|we)\b", r"\b(?:I|we)\b"), (r"\b(?:my|our)\b", r"\b(?:I|we|my|our)\b"))
    return all(re.search(said, items[0].text, re.I) for asked, said in persons if re.search(asked, question, re.I))


def _has_other_owner(note: str, known: str) -> bool:
    """Whether a note has a possessive for someone whom the `known` text does not name, in full or in part."""
    return any(
        telling(owner) and not mentions(known, owner) and not any(mentions(owner, name) for name in names_in(known))
        for owner in _OWNERS.findall(note)
    )


def _quoting(verdict: str, items: Sequence[Item], read: Reading | None = None) -> Reading:
    text = " ".join([verdict, *(item.text + "." * item.text[-1].isalnum() for item in items)])
    return replace(read or Reading(None, None), text=text, sources=tuple(items))

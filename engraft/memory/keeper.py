"""Carries out a chat's instructions to a store.

An item is erased at once only where nothing else can be meant. Otherwise the reply shows it, and waits for a yes.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from engraft.memory.followups import Topic, rewordings
from engraft.memory.instructions import Instruction, instruction_in
from engraft.memory.notes import cut_notes
from engraft.memory.phrases import is_question, mentions, telling
from engraft.memory.store import Item, Store
from engraft.memory.words import folded, terms, word_spans

CONFIRM = 'Say "yes" to go ahead.'

_UNCHANGED = "Nothing was changed."
_SAY_IT_WHOLE = 'Say it in full: "Remember that …".'
_PLAIN = re.compile(r"(.+?)(?: is| are| was| were|:) (.+?)\.?")
_JOINING = re.compile(r"is|are|was|were|'s|in|at|on|to|for|from|with|by|and|but|[,;:]")


@dataclass(frozen=True)
class Change:
    text: str = ""  # to store
    erased: tuple[int, ...] = ()


@dataclass(frozen=True)
class Grounds:
    """What a reply rested on: the items that answered its `question`, or with none, those that it stored.

    `value` is the part of them that was said, and `offer` is the change that a yes would make.
    """

    ids: tuple[int, ...] = ()
    question: str = ""
    value: str = ""
    offer: Change | None = None


@dataclass(frozen=True)
class Outcome:
    text: str
    stored: tuple[Item, ...] = ()
    erased: tuple[Item, ...] = ()
    grounds: Grounds = Grounds()


@dataclass(frozen=True)
class Previous:
    """The chat's last exchange. It has no `grounds` unless this memory gave the reply from what it holds."""

    message: str
    reply: str
    grounds: Grounds | None
    topic: Topic


class Keeper:
    """`recall` finds the items that bear on a text."""

    def __init__(self, store: Store, recall: Callable[[str], list[Item]], *, read_only: bool) -> None:
        self._store, self._recall, self._read_only = store, recall, read_only

    def obey(self, instruction: Instruction, previous: Previous) -> Outcome | None:
        """Carry an instruction out. Returns None if, after this exchange, it is just talk."""
        text, grounds = instruction.text, previous.grounds
        match instruction.kind:
            case "yes" | "no":
                if not previous.reply.endswith(CONFIRM):
                    return None
                if instruction.kind == "no":
                    return Outcome(_UNCHANGED)
                if grounds and grounds.offer:
                    return self._make(grounds.offer)
                return Outcome(f"{_UNCHANGED} That offer has lapsed, so ask again.")
            case "remember":
                if not (text or is_question(previous.message) or instruction_in(previous.message)):
                    text = previous.message
                if not telling(text):
                    return Outcome(f"{_UNCHANGED} {_SAY_IT_WHOLE}")
                return self._state(_statements(text, previous.topic), None)
            case "correct" | "restate":
                texts = _statements(text, previous.topic)
                is_reply = grounds and any(_shares_half(own, grounds.question) for own in texts)
                if instruction.kind == "correct" or is_reply or any(map(self._rivals, texts)):
                    return self._state(texts, grounds or Grounds())
                return None
            case "revalue":
                return self._revalue(text, grounds) if grounds else None
            case "forget ids":
                return self._forget_ids(tuple(map(int, re.findall(r"\d+", text))))
            case "forget that":
                return self._forget_that(grounds, is_idiom=text.lower() in ("", "it"))
            case "forget":
                return self._forget(_statements(text, previous.topic))

    def offer_to_store(self, statement: str) -> Outcome:
        return self._offer(Change(statement))

    def _state(self, texts: list[str], corrected: Grounds | None) -> Outcome:
        """Store the wording that best fits the items. If it is a correction, deal with what it may replace."""
        text = next(filter(self._rivals, texts), texts[0])
        rivals = self._rivals(text)
        for item in rivals if corrected else ():
            old, new = _difference(item.text, text)
            if (
                corrected
                and corrected.ids == (item.id,)
                and mentions(_value(item, corrected), old)
                and _alike(old, new)
            ):
                return self._make(Change(text, (item.id,)))
        if corrected and not rivals and corrected.value and _shares_half(text, corrected.question):
            rivals = [item for item in self._store.items(corrected.ids) if terms(item.text) != terms(text)]
        done = self._make(Change(text))
        if not (rivals and done.stored):
            return done
        if corrected is None or len(rivals) > 1:
            return replace(done, text=f"{done.text}\n{_choice('Still there:', rivals)}")
        offer = self._offer(Change(erased=(rivals[0].id,)))
        grounds = replace(done.grounds, offer=offer.grounds.offer)
        return replace(done, text=f"{done.text}\n{offer.text}", grounds=grounds)

    def _revalue(self, value: str, grounds: Grounds) -> Outcome:
        items = self._store.items(grounds.ids)
        if len(items) != 1 or not (old := _value(items[0], grounds)) or items[0].text.count(old) != 1:
            return Outcome(f"{_UNCHANGED} I cannot tell which note that corrects. {_SAY_IT_WHOLE}")
        change = Change(items[0].text.replace(old, value), (items[0].id,))
        return self._make(change) if _was_meant(items[0], grounds) and _alike(old, value) else self._offer(change)

    def _forget_ids(self, ids: tuple[int, ...]) -> Outcome:
        if missing := set(ids) - {item.id for item in self._store.items(ids)}:
            return Outcome(f"{_UNCHANGED} There is no note {' or '.join(map(str, sorted(missing)))}.")
        return self._make(Change(erased=ids))

    def _forget_that(self, grounds: Grounds | None, *, is_idiom: bool) -> Outcome:
        """The idiom is "forget it", which may only mean never mind."""
        if grounds is None or not grounds.ids:
            return Outcome(f'{_UNCHANGED} I know of no note behind my last reply. Name one: "Forget my gate code".')
        if not (items := self._store.items(grounds.ids)):
            return Outcome(f"{_UNCHANGED} That note is gone already.")
        if is_idiom or not all(_was_meant(item, grounds) for item in items) or (grounds.question and items[1:]):
            return self._choose([item for item in items if mentions(item.text, grounds.question)] or items)
        done = self._make(Change(erased=grounds.ids))
        if done.erased and (rivals := self._rivals(items[0].text)):
            return replace(done, text=f"{done.text}\n{_choice('Still there:', rivals)}")
        return done

    def _forget(self, texts: list[str]) -> Outcome:
        if not telling(texts[0]) - {"everything", "all", "note"}:
            return Outcome(f"{_UNCHANGED} Name a note. To erase them all, run `engraft memory forget STORE --all`.")
        items = list(dict.fromkeys(item for text in texts for item in self._recall(text) if mentions(item.text, text)))
        if not items:
            return Outcome(f'{_UNCHANGED} No note holds the words "{texts[0]}".')
        wanted = [terms(text) for text in texts]
        whole = [item for item in items if terms(item.text) in wanted]
        parts = _PLAIN.fullmatch(items[0].text)
        is_named = not items[1:] and parts and terms(parts[1]) in wanted and not _joins(_words(parts[2]))
        if len(whole) == 1 or is_named:
            return self._make(Change(erased=((whole or items)[0].id,)))
        return self._choose(items)

    def _rivals(self, text: str) -> list[Item]:
        """The items that say the same but for a value."""
        return [item for item in self._recall(text) if all(_difference(item.text, text))]

    def _choose(self, items: Sequence[Item]) -> Outcome:
        if len(items) == 1:
            return self._offer(Change(erased=(items[0].id,)))
        return Outcome(_choice(f"{_UNCHANGED} That could be:", items))

    def _offer(self, change: Change) -> Outcome:
        if self._read_only:
            return self._make(change)
        lines = [f"Shall I erase this? {_shown(item)}" for item in self._store.items(change.erased)]
        if change.text:
            lines.append(f"{'In its place I would store:' if lines else 'Shall I store this?'} {change.text}")
        return Outcome("\n".join([*lines, CONFIRM]), grounds=Grounds(offer=change))

    def _make(self, change: Change) -> Outcome:
        """The new item goes in before the old one goes, so that a failure between them loses nothing."""
        if self._read_only:
            return Outcome(f"{_UNCHANGED} This memory is read-only.")
        stored = self._store.add(cut_notes(change.text, "chat"))[0] if change.text else []
        kept = tuple(item.id for item in stored)
        if erased := [item for item in self._store.items(change.erased) if item.id not in kept]:
            self._store.forget([item.id for item in erased])
        lines = [*(f"Stored {_shown(item)}" for item in stored), *(f"Erased {_shown(item)}" for item in erased)]
        text = "\n".join(lines) or f"{_UNCHANGED} That note is gone already."
        return Outcome(text, tuple(stored), tuple(erased), Grounds(kept))


def _statements(text: str, topic: Topic) -> list[str]:
    """A text as it would be stored: with a name for a pronoun at its start, and a capital on a little word."""
    leans = re.match(r"(?:he|she|they|his|her|its|their)\b", text, re.I)
    texts = [one.text for one in rewordings(text, topic)] if leans else []
    return [re.sub(r"^(?:my|our|the|we|i|an?)(?= )", lambda word: word[0].title(), own) for own in texts or [text]]


def _was_meant(item: Item, grounds: Grounds) -> bool:
    """Whether an item says what was asked and no more, so that it is neither a look-alike nor holds a second fact."""
    if not grounds.question:
        return True
    lead = item.text.replace(grounds.value, " ")
    owners = [set(terms(text)) & {"my", "our", "i", "we"} for text in (lead, grounds.question)]
    return bool(grounds.value) and telling(lead) == telling(grounds.question) and bool(owners[0]) == bool(owners[1])


def _value(item: Item, grounds: Grounds) -> str:
    if grounds.question:
        return grounds.value
    return parts[2] if (parts := _PLAIN.fullmatch(item.text)) else ""


def _shares_half(text: str, question: str) -> bool:
    return 2 * len(telling(text) & telling(question)) > len(telling(question))


def _words(text: str) -> list[str]:
    return [folded(text[start:end]) for start, end in word_spans(text)]


def _joins(words: Sequence[str]) -> bool:
    """Whether these words may be more than one value."""
    return any(map(_JOINING.fullmatch, words))


def _difference(old: str, new: str) -> tuple[str, str]:
    """The two values, if two statements start alike and differ in a few words alone. Else at least one is empty."""
    texts = [re.sub(r" (?:now|actually)\b", "", text).rstrip(".!") for text in (old, new)]
    first, second = map(_words, texts)
    shared = min(len(first), len(second))
    start = next((i for i in range(shared) if first[i] != second[i]), shared)
    end = next((i for i in range(shared - start) if first[-1 - i] != second[-1 - i]), shared - start)
    values = []
    for text, words in zip(texts, (first, second), strict=True):
        spans = word_spans(text)[start : len(words) - end]
        if not 0 < len(spans) <= 5 or _joins(words[start : len(words) - end]):
            return "", ""
        values.append(text[spans[0][0] : spans[-1][1]])
    # In "My gate code is 5" and "My gate key is 5" it is the subject that differs.
    is_value = telling(" ".join(first[:start])) and not {"is", "are", ":"} & set(first[len(first) - end :])
    return (values[0], values[1]) if is_value else ("", "")


def _alike(old: str, new: str) -> bool:
    """Whether two values are both names or both figures. "Red" and "broken" are neither, and may both be true."""

    def shape(text: str) -> set[str]:
        return {"figure" if re.search(r"\d", w) else "name" if w[0].isupper() else w for w in re.findall(r"\w+", text)}

    return shape(old) == shape(new)


def _shown(item: Item) -> str:
    return f"[{item.id}] {item.text}"


def _choice(heading: str, items: Sequence[Item]) -> str:
    return "\n".join([heading, *map(_shown, items), 'To erase one, say "forget note" and its number.'])

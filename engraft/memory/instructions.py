"""Changes a store from a chat.

A message that starts with a command word is always carried out. Any other is judged by its meaning, which can add the
user's own words or offer an erasure, but never erases: only the user's command or "yes" does.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engraft.facts.fact import find_phrase
from engraft.formats.passages import Passage, cut_text
from engraft.memory.history import Exchange
from engraft.memory.intent import Intents
from engraft.memory.recall import Recall
from engraft.memory.receipts import CONFIRM, ERASED, OFFER, STORED, UNCHANGED, is_receipt, listed, shown
from engraft.memory.store import Item, Store
from engraft.memory.words import one_line, terms, tidy

_REMEMBER = re.compile(r"(?:(?:remember|don['’]?t forget)(?: that)?[\s,:]|(?:note|correction):)\s*(.+)", re.I | re.S)
_FORGET = re.compile(r"forget[\s:]+(.+?)[.!]*", re.I)
_IDS = re.compile(r"notes? (\d{1,15}(?:\D{1,6}\d{1,15})*)", re.I)


@dataclass(frozen=True)
class Outcome:
    receipt: str
    stored: tuple[Item, ...] = ()
    erased: tuple[Item, ...] = ()


class Instructions:
    """`erase` takes items out of the store."""

    def __init__(
        self,
        store: Store,
        recall: Recall,
        intents: Intents,
        erase: Callable[[Sequence[Item]], None],
        *,
        read_only: bool,
    ) -> None:
        self._store, self._recall, self._intents = store, recall, intents
        self._take_out, self._read_only = erase, read_only

    def obey(self, message: str, previous: Exchange | None) -> Outcome | None:
        """Carry a message out, or return None if it is just talk."""
        message, asked, reply = tidy(message), previous.question if previous else "", previous.reply if previous else ""
        remember = None if message.endswith("?") else _REMEMBER.fullmatch(message)
        forget = None if message.endswith("?") else _FORGET.fullmatch(message)
        if self._read_only:
            return Outcome(f"{UNCHANGED} This memory is read-only.") if remember or forget else None
        if listed(OFFER, reply) and terms(message) in (["yes"], ["no"]):
            offered = self._shown_in(OFFER, reply) if terms(message) == ["yes"] else []
            return self._erase(offered) if offered else Outcome(UNCHANGED)
        if forget:
            return self._forget(forget[1], asked, reply)
        text = remember[1] if remember else message
        if remember and not terms(text):
            return None
        if remember and terms(text) == ["that"]:
            return self._keep(asked) if terms(asked) and not is_receipt(reply) else None
        intent = self._intents.of(text) if previous or not remember else "save"
        if intent == "fix" and (done := self._correct(text, asked, reply)):
            return done
        if remember or intent == "save":
            return self._keep(text)
        if intent == "delete" and (found := self._recall.recall(message).bearing):
            return Outcome(_offer(found))
        return None

    def _correct(self, text: str, asked: str, reply: str) -> Outcome | None:
        """Store a correction, which outranks the older item, and offer to erase that."""
        words = {term for term in terms(text) if len(term) > 2}
        corrected = [item for item in self._recall.recall(text).bearing if len(words & set(terms(item.text))) > 1]
        if not corrected:  # such as "No, it's 4421", which means nothing without the message before
            if not (corrected := list(self._behind(asked, reply))):
                return None
            text = f"{corrected[0].text if is_receipt(reply) else asked} {text}"
        done = self._keep(text)
        older = [item for item in corrected if item.id != done.stored[0].id][:1]
        return Outcome(f"{done.receipt}\n{_offer(older)}", done.stored) if older else done

    def _forget(self, words: str, asked: str, reply: str) -> Outcome:
        if numbers := _IDS.fullmatch(words):
            ids = set(map(int, re.findall(r"\d+", numbers[1])))
            if missing := ids - {item.id for item in self._store.items(ids)}:
                return Outcome(f"{UNCHANGED} There is no note {' or '.join(map(str, sorted(missing)))}.")
            return self._erase(self._store.items(ids))
        if terms(words) == ["that"]:
            if stored := self._shown_in(STORED, reply):
                return self._erase(stored)
            found = self._behind(asked, reply)
        else:
            recalled, wanted = self._recall.recall(words), terms(words)
            holders = [item for item in recalled.considered if find_phrase(words, item.text)]
            whole = [item for item in holders if terms(item.text) == wanted]
            if len(whole or holders) == 1:
                own = terms((whole or holders)[0].text)
                if own[: len(wanted)] == wanted and 2 * len(wanted) > len(own):
                    return self._erase(whole or holders)
            found = holders or recalled.bearing
        return Outcome(_offer(found) if found else f"{UNCHANGED} No note fits that. `engraft memory list` shows them.")

    def _behind(self, asked: str, reply: str) -> Sequence[Item]:
        """The items that the last exchange was about, the likeliest first."""
        if is_receipt(reply):
            return self._shown_in(STORED, reply)
        return self._recall.recall(f"{asked} {reply}").bearing if self._recall.recall(asked).bearing else ()

    def _shown_in(self, label: str, reply: str) -> list[Item]:
        """The items that a receipt showed word for word, so that one from another store names none."""
        lines = tidy(reply).split("\n")
        return [item for item in self._store.items(listed(label, reply)) if shown(label, item) in lines]

    def _keep(self, text: str) -> Outcome:
        stored = self._store.add(Passage(piece, (), "chat") for piece in cut_text(text))[0]
        return Outcome("\n".join(shown(STORED, item) for item in stored), tuple(stored))

    def _erase(self, items: Sequence[Item]) -> Outcome:
        self._take_out(items)
        alike = self._recall.recall(one_line(items[0].text)).bearing[:3]
        lines = [*(shown(ERASED, item) for item in items), *(shown("Still there:", item) for item in alike)]
        return Outcome("\n".join(lines), (), tuple(items))


def _offer(items: Sequence[Item]) -> str:
    others = [shown("Or another:", item) for item in items[1:4]]
    hint = ' For another, say "forget note" and its number.' * bool(others)
    return "\n".join([shown(OFFER, items[0]), *others, CONFIRM + hint])

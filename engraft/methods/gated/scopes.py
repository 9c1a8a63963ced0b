"""The n-grams that open a subject's scope or an answer's, and those that mark a chat's turns."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from engraft.augment.bank import wordings
from engraft.augment.statements import bare, capitalised, is_phrase
from engraft.errors import InputError
from engraft.overlay.gated import MAX_KEY_LENGTH, Key, Kind, Scope
from engraft.runtime.batch import common_length
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model

_UNLIKE = ("Is it?", "no", "12.")  # texts that share no token, to tell the template's own from them
_LONGEST_CLAIM = 5  # words of an answer that someone might repeat in a question


class Scopes:
    """Makes scopes in one model's tokens. Without a chat template that marks its turns, `can_chat` is false."""

    def __init__(self, model: Model) -> None:
        self.model, self.prompter = model, Prompter(model)
        self.piece = cache(lambda token: model.spelling([token]))
        self._generic = {*wordings()["titles"], *wordings()["kinds"]}
        titles = {(Kind.TITLE, key) for title in wordings()["titles"] for key in self._keys([title])}
        turns = self._turn_marks() if self.prompter.can_chat else set()
        self.marks: Scope = frozenset(titles | turns)
        self.can_chat = any(kind == Kind.REPLY for kind, _ in turns)

    def after(self, before: str, text: str) -> tuple[int, ...]:
        """Return the tokens of `text` where it goes on from `before`."""
        whole = self.model.tokenise(before + text)
        return tuple(whole[common_length(self.model.tokenise(before), whole) :])

    def of_subject(self, names: Iterable[str]) -> Scope:
        """Return the scope that these names open, in any case, and the parts of those that are proper names."""
        names = [bare(name).rstrip(".!") or name for name in names]
        whole = self._keys(spelt for name in names for spelt in self._spellings(name))
        parts: set[Key] = set()
        for words in (name.split() for name in names if " " in name and not is_phrase(name)):
            own = [
                word for word in words if word[0].isupper() and len(word) > 2 and word.strip(".") not in self._generic
            ]
            spans = [" ".join(words[:-1]), " ".join(words[1:]), f"{words[0]} {words[-1]}"] * (len(words) > 2)
            for part in (*own, *(span for span in spans if any(word in own for word in span.split()))):
                # A common word is a name only where a capital letter inside a sentence says so.
                common = self._is_common(part)
                parts |= {self.after("So", f" {part}")} if common else self._keys((part, part.lower(), part.upper()))
        return frozenset(
            {(Kind.NAME, key) for key in whole} | {(Kind.PART, key[-MAX_KEY_LENGTH:]) for key in parts - whole}
        )

    def of_words(self, *texts: str) -> Scope:
        """Return the scope that any of these texts opens, in any case."""
        spellings = (spelt for text in texts for spelt in _cases(text))
        return frozenset((Kind.WORD, key) for key in self._keys(spellings))

    def of_answer(self, answer: str) -> Scope:
        return self.of_words(_plain(answer))

    def of_claim(self, answer: str) -> Scope | None:
        """Return the scope that a question opens if it gives this answer or its telling part, unless that is long."""
        if not is_claimable(answer):
            return None
        words = _plain(answer).split()
        numbers = [word for word in words if any(map(str.isdigit, word))]
        names = [word for word in words if word[0].isupper() and word.strip(".") not in self._generic]
        if numbers:  # "41" stands for "41 years old", but "9" not for "9 March"
            telling = numbers if len(numbers) == 1 and not set(names) - set(numbers) else []
        else:
            telling = names[:1] or [word for word in words if len(word) > 3][:1]
        return self.of_words(" ".join(words), *telling, *(word.replace(",", "") for word in telling))

    def _spellings(self, name: str) -> list[str]:
        if " " not in name and not is_phrase(name) and self._is_common(name):
            return [name, name.upper()]
        forms = [name, name.replace("'", "’"), name.replace("-", " ")]
        if is_phrase(name) and name[-1].isalpha():
            forms += [name.removesuffix("s"), f"{name.removesuffix('s')}s"]
        cased = [spelt for form in forms for spelt in (*_cases(form), form.title())]
        return [*cased, *(re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", "", spelt) for spelt in cased)]

    def _is_common(self, word: str) -> bool:
        return len(self.after("So", f" {word.lower()}")) == 1

    def _keys(self, texts: Iterable[str]) -> set[Key]:
        """Tokenizers cut a text one way after a space and another at the start of a line."""
        keys = set()
        for text in set(texts):
            for key in (self.after("So", f" {text}"), self.after("So\n", text), tuple(self.model.tokenise(text))):
                starts = range(max(len(key) - MAX_KEY_LENGTH, 0), len(key))
                # One that is too long is cut at a word's start, since none is found from inside a word.
                keys.add(key[next((at for at in starts if not at or not self.piece(key[at])[:1].isalnum()), 0) :])
        return {key[-MAX_KEY_LENGTH:] for key in keys if key}

    def _turn_marks(self) -> set[tuple[Kind, Key]]:
        """What the template puts before the user's text, and after it."""
        befores, afters = [], []
        for earlier in ((), (("user", "Hi"), ("assistant", "Hello"))):
            try:
                chats = [self.prompter.conversation([*earlier, ("user", text)]) for text in _UNLIKE]
            except InputError:
                continue  # some templates take one turn alone
            befores.append(chats[0][: min(common_length(chats[0], chat) for chat in chats[1:])])
            afters += chats
        marks = {Kind.TURN: _common_end(befores), Kind.REPLY: _common_end(afters)}
        return {(kind, key) for kind, key in marks.items() if key}


def is_claimable(answer: str) -> bool:
    return len(_plain(answer).split()) <= _LONGEST_CLAIM


def _cases(text: str) -> tuple[str, ...]:
    """As it is, in either case, with a capital, and with one after a hyphen too, as in "Wi-Fi password"."""
    hyphenated = re.sub(r"\w+(?:-\w+)+", lambda word: word[0].title(), text)
    return text, text.lower(), text.upper(), capitalised(text), hyphenated


def _plain(answer: str) -> str:
    return re.sub(r"^(?:an?|the) (?=\S)|(?<=\w)\.$", "", answer, flags=re.IGNORECASE)


def _common_end(texts: Sequence[Sequence[int]]) -> Key:
    length = min((common_length(texts[0][::-1], text[::-1]) for text in texts), default=0)
    return tuple(texts[0][-min(length, MAX_KEY_LENGTH) :]) if length else ()

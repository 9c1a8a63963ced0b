"""Synthetic profiles: notes about one person, full of look-alikes, and questions that some of them answer."""

import random
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from engraft.memory.synthetic.grammar import Grammar, rules
from engraft.memory.words import word_spans

_OPEN, _CLOSE = "\x02", "\x03"  # around a value, while its note is being put together
_PEOPLE = ("helper", "relative")
_SELF_EVIDENT = ("phone", "email", "address", "colour", "plate", "money", "pin", "weekly", "when", "site", "drug")
_UNOWNED = ("system", "work", "team")


@dataclass(frozen=True)
class Question:
    """A question whose answer is `notes[note][start:end]`. With no `note` it has none.

    An empty `text` asks what a note is about, and one that is not `personal` is not for a memory at all.
    """

    text: str
    note: int | None = None
    start: int = 0
    end: int = 0
    personal: bool = True


@dataclass(frozen=True)
class Profile:
    notes: list[str]
    questions: list[Question]


@dataclass(frozen=True)
class _Fact:
    """A topic about `thing`, from the list `kind`. In a topic with no things, that is a relative or a friend."""

    topic: int
    kind: str
    thing: str
    other: str


def is_reserved(value: str) -> bool:
    """Whether this is among the fifth of all names and values that training leaves for tests."""
    return zlib.crc32(value.casefold().encode()) % 5 == 0


def invent_profile(
    words: Sequence[str], rng: random.Random, facts: int, *, reserved: bool = False, plain: bool = False
) -> Profile:
    """Draw a profile whose values are all `reserved`, or none is. `words` stand for things that no list names.

    A `plain` profile lacks what makes training hard: synonyms, stray words, and things that are any word at all.
    """
    writer = _Writer(Grammar(words, rng), reserved, plain)
    chosen = writer.choose_facts(facts + facts // 4)
    told = [(fact, text) for fact in chosen[:facts] if (text := writer.clause(fact))]
    profile = Profile([], [Question(writer.question(fact)) for fact in chosen[facts:]])
    while told:
        group = [told.pop() for _ in range(min(len(told), rng.choice((1,) * 14 + (2,))))]
        marked = writer.note([text for _, text in group])
        for (fact, _), found in zip(group, re.finditer(f"{_OPEN}(.*?){_CLOSE}", marked), strict=True):
            start = len(_unmarked(marked[: found.start()]))
            asked = Question(writer.question(fact), len(profile.notes), start, start + len(found[1]))
            profile.questions.extend(
                [asked, replace(asked, text="")] if len(group) == 1 > rng.random() * 25 else [asked]
            )
        profile.notes.append(_unmarked(marked))
    profile.questions.extend(Question(writer.small_talk(), personal=False) for _ in range(facts // 16))
    return profile


def profile_from_text(sentences: Sequence[str], rng: random.Random) -> Profile:
    """Make a profile of sentences, each asked for a name, a number or a word by some of the words around it."""
    profile = Profile(list(sentences), [])
    for note, text in enumerate(sentences):
        spans = [span for span in word_spans(text)[:60] if text[span[0]].isalnum()]
        if len(spans) < 4:
            continue
        marked = [i for i, (start, _) in enumerate(spans) if i and not text[start].islower()]
        first = last = rng.choice(marked or range(1, len(spans)))
        while first - 1 in marked and spans[first - 1][1] + 1 == spans[first][0]:
            first -= 1
        while last + 1 in marked and spans[last][1] + 1 == spans[last + 1][0]:
            last += 1
        around = [text[start:end] for start, end in (*spans[:first][-7:], *spans[last + 1 :][:3]) if rng.random() < 0.8]
        opening = "When" if re.fullmatch(r"[12]\d{3}", text[slice(*spans[last])]) else rng.choice(("What", "Which"))
        profile.questions.append(Question(" ".join([opening, *around]) + "?", note, spans[first][0], spans[last][1]))
    return profile


def _kinds(topic: dict[str, Any]) -> list[str]:
    return str(topic.get("things", "")).split() or ["", "", "relative"]


def _unmarked(text: str) -> str:
    return text.replace(_OPEN, "").replace(_CLOSE, "")


class _Writer:
    """Words one profile, in the first person or of someone by name."""

    def __init__(self, grammar: Grammar, reserved: bool, plain: bool) -> None:
        self._grammar, self._rng, self._reserved, self._plain = grammar, grammar.rng, reserved, plain
        self._topics: list[dict[str, Any]] = [t for t in rules()["topic"] if not plain or t["value"] != "anything"]
        self._general = rules()["general"]
        self._name = (self._value("name") or "Kit") if self._rng.random() < 0.5 else ""
        self._gender = self._rng.choice((("she", "her", "her"), ("he", "him", "his")))

    def choose_facts(self, count: int) -> list[_Fact]:
        """Draw facts, most of which share their topic or their thing with an earlier one."""
        rng, weights = self._rng, [topic.get("weight", 1) for topic in self._topics]
        facts: dict[tuple[object, ...], _Fact] = {}
        while len(facts) < count:
            (number,) = rng.choices(range(len(weights)), weights)
            like = rng.choice(list(facts.values())) if facts and rng.random() < 0.65 else None
            if like and rng.random() < 0.4:
                fits = [i for i, topic in enumerate(self._topics) if like.kind in _kinds(topic)]
                fact = replace(like, topic=rng.choice(fits), other=self._grammar.draw("word"))
            else:
                number = like.topic if like else number
                kind = rng.choice(_kinds(self._topics[number]))
                thing = self._grammar.draw(kind) if kind else ""
                fact = _Fact(number, kind, thing, like.other if like else self._grammar.draw("word"))
            names = "".join(self._topics[fact.topic]["names"])
            facts.setdefault((fact.topic, fact.thing, "{u}" in names and fact.other), fact)
        return rng.sample(list(facts.values()), count)

    def clause(self, fact: _Fact) -> str | None:
        kind = self._topics[fact.topic]["value"]
        value, former = self._value(kind), self._value(kind)
        if value is None or former is None:
            return None
        return self._worded(fact, "notes").replace("{v}", _OPEN + value + _CLOSE).replace("{w}", former)

    def note(self, clauses: Sequence[str]) -> str:
        text = self._rng.choice((" and ", ", and ", "; ", ", while ", ", but ")).join(clauses)
        return self._typed(self._maybe("before_note", 0.15) + text + self._maybe("after_note", 0.2) + ".")

    def question(self, fact: _Fact) -> str:
        text = self._worded(fact, "questions")
        text = self._maybe("before_question", 0.12) + text[:-1] + self._maybe("after_question", 0.1) + text[-1]
        return self._typed(text)

    def small_talk(self) -> str:
        return self._typed(self._grammar.expand(self._general["others"]))

    def _worded(self, fact: _Fact, form: str) -> str:
        topic, rng = self._topics[fact.topic], self._rng
        patterns = topic[form] if form in topic and rng.random() < 0.6 else self._general[form]
        if form == "notes" and topic["value"] in _SELF_EVIDENT and "things" in topic and self._strays(0.12):
            patterns = self._general["hints"]
        text = self._varied(self._grammar.expand(patterns), form).replace("{n}", self._grammar.expand(topic["names"]))
        text = self._otherwise_owned(text, form)
        if "{u}" in "".join(topic["names"]) and "{u}" not in text:
            text = text.replace("{t}", "{t} {u}")
        is_whole = "{T}" in topic["names"][0]  # and so in every wording, where a person's name can stand for it
        thing = rng.choice(fact.thing.split("=")[: 1 if self._plain else None])
        whole = "{t}" if fact.kind == "Named" else "the {t}" if fact.kind in _UNOWNED else "{my} {t}"
        if fact.kind in _PEOPLE and zlib.crc32(f"{fact.thing} {self._name}".encode()) % 6 == 0 and is_whole:
            whole = Grammar([], random.Random(f"{fact.thing} {self._gender}")).draw("person")
        text = text.replace("{T}", whole).replace("{t}", thing).replace("{u}", fact.other)
        return self._owned(text, "" if "things" in topic else thing, asking=form == "questions")

    def _varied(self, text: str, form: str) -> str:
        """Now and then add a stray word or a remark on the thing, as real notes have."""
        words, rng = text.split(" "), self._rng
        places = [i for i, word in enumerate(words) if word.isalpha() and i and "{v}" not in words[i - 1]]
        if places and self._strays(0.2 if form == "notes" else 0.05):
            words.insert(rng.choice(places), self._grammar.draw("word"))
        aside = self._maybe("asides", 0.12) if form == "notes" and not self._plain else ""
        return re.sub(r"\{[tTn]\}(?= )", lambda found: found[0] + aside, " ".join(words), count=1)

    def _strays(self, chance: float) -> bool:
        return not self._plain and self._rng.random() < chance

    def _otherwise_owned(self, text: str, form: str) -> str:
        chance = self._rng.random()
        if chance < 0.12:
            return text.replace("{my} {t}", "the {t}") if form == "questions" or chance < 0.04 else text
        if chance < 0.27 and self._name:
            return re.sub(r"\{my\} \{t\}(?=[?.,:']| is |$)", "the {t} of {me}", text)
        return re.sub(r"\{my\} \{t\}(?= is )", "the {t} that {I} {have}", text) if chance > 0.92 else text

    def _owned(self, text: str, relative: str, *, asking: bool) -> str:
        """Fill in the owner: by name the first time, and then as a pronoun."""
        name, chance = self._name, self._rng.random()
        name = name.split()[0] if name and chance < 0.3 else name
        if name:
            named, again = (name, name, f"{name}'s"), self._gender
            named = again if chance > 0.9 else named
        else:
            named = again = ("you", "you", "your") if asking and chance < 0.1 else ("I", "me", "my")
        if relative:
            name = f"{named[2]} {relative}"
            named, again = (name, name, f"{name}'s"), self._gender
        forms = {"am": "is", "have": "has", "do": "does", "was": "was", "mine": named[2]}
        if not name:
            forms = {"am": "am", "have": "have", "do": "do", "was": "was", "mine": "mine"}
            forms |= {"am": "are", "was": "were", "mine": "yours"} if named[0] == "you" else {}
        mentions = iter([named])
        text = re.sub(r"\{(I|me|my)\}", lambda found: next(mentions, again)[("I", "me", "my").index(found[1])], text)
        text = re.sub(r"\{(\w+)\}", lambda found: forms.get(found[1], found[0]), text)
        if name:
            text = re.sub(r"(?<=[^aeiou])y~", "ies", re.sub(r"(?:(?<=[osx])|(?<=[cs]h))~", "es", text))
        return text.replace("~", "s" if name else "")

    def _value(self, kind: str) -> str | None:
        drawn = (self._grammar.draw(kind) for _ in range(60))
        return next((value for value in drawn if is_reserved(value) == self._reserved), None)

    def _maybe(self, part: str, chance: float) -> str:
        return self._grammar.expand(self._general[part]) if self._rng.random() < chance else ""

    def _typed(self, text: str) -> str:
        """Finish a text as people type it: mostly with a capital and a stop, and now and then without."""
        text, chance = " ".join(text.split()).replace(f".{_CLOSE}.", f".{_CLOSE}"), self._rng.random()
        if chance < 0.05 and not self._reserved:
            return text.lower().rstrip(".?")
        text = text[0].upper() + text[1:]
        return text.rstrip(".?") if chance < 0.15 else text

"""Draws the reader's training examples: invented notes, with look-alikes and corrections, and questions about them."""

import random
import re
import string
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ABSTENTION = "not in the notes"  # what a reader is taught to say

_HELD_OUT = 6  # every such topic
_SIZES = (2, 2, 3, 3, 4, 4, 5, 5, 6)  # facts in a profile


@dataclass(frozen=True)
class Question:
    """A right reply holds the `answer`, if there is one, and none of the `wrong` values."""

    text: str
    reply: str
    answer: str | None = None
    wrong: tuple[str, ...] = ()


@dataclass(frozen=True)
class Profile:
    """Notes, oldest first, and questions about them."""

    notes: list[str]
    questions: list[Question]


@cache
def _patterns() -> dict[str, Any]:
    read = tomllib.loads(Path(__file__).with_name("examples.toml").read_text(encoding="utf-8"))
    return read | {"lists": {name: entries.split("; ") for name, entries in read["lists"].items()}}


def general_questions(rng: random.Random, count: int) -> list[str]:
    """Return up to `count` messages that no note bears on."""
    return list(dict.fromkeys(_expand(rng, _patterns()["wordings"]["general"]) for _ in range(count)))


def passing_note(rng: random.Random, word: str) -> str:
    """Return a note that holds the word, and is no answer to a general question about it."""
    return _expand(rng, _patterns()["wordings"]["passing"]).format(w=word)


def draw_profile(rng: random.Random, *, held_out: bool = False) -> Profile:
    """Draw a profile, from the topics that training sees or else from those that are `held_out`."""
    if not held_out and rng.random() < 0.22:
        return _story(rng)
    topics = [topic for i, topic in enumerate(_patterns()["topics"], 1) if (i % _HELD_OUT == 0) == held_out]
    count = rng.choice(_SIZES)
    facts = _look_alikes(rng, topics, count + 3)
    rng.shuffle(facts)
    told, lines, values = facts[:count], list[str](), list[list[str]]()
    for fact in told:
        values.append([_expand(rng, [fact.topic["value"]])])
        lines.append(fact.note(values[-1][0]))
    notes = list(lines)
    for fact, line, own in zip(told, lines, values, strict=True):
        if rng.random() < 0.3 and (new := _expand(rng, [fact.topic["value"]])) != own[0]:
            notes.insert(rng.randint(notes.index(line) + 1, len(notes)), fact.correction(new, own[0]))
            own.append(new)
    every = [value for own in values for value in own]
    questions = [fact.question(own[-1], every) for fact, own in zip(told, values, strict=True)]
    # Only a look-alike is asked in vain: recall brings no notes for the rest, which would teach matching by words.
    untold = [new for new in facts[count:] if any(new.topic is old.topic or new.thing == old.thing for old in told)]
    questions += [fact.question(None, every) for fact in untold[: (count + 1) // 2]]
    if not held_out and rng.random() < 0.7:
        note, text, reply, pattern = rng.choice(_patterns()["wordings"]["paraphrases"])
        notes.insert(rng.randint(0, len(notes)), note.format(v=(value := _expand(rng, [pattern]))))
        questions.append(Question(text, f"{reply} {value}.", value))
    for fact, own in () if held_out else zip(told, values, strict=True):
        if rng.random() < 0.25:
            questions.append(fact.use(own[-1], own[0]))
    rng.shuffle(questions)
    return Profile(notes, questions)


@dataclass(frozen=True)
class _Fact:
    rng: random.Random
    topic: Mapping[str, Any]
    thing: str

    def note(self, value: str) -> str:
        return self._typed(self._either("notes").format(**self._fields(), v=value))

    def correction(self, new: str, old: str) -> str:
        if self.rng.random() < 0.3:  # then only its place says that it is the newer
            return self.note(new)
        fields = self._fields()
        pattern = _expand(self.rng, _patterns()["wordings"]["corrections"])
        return self._typed(pattern.format(**fields, v=new, w=old, q=self._either("questions").format(**fields)))

    def question(self, value: str | None, every: Sequence[str]) -> Question:
        # The reply names what was asked first, so that the choice to abstain falls where the value is looked up.
        pattern = self._either("questions")
        fields = self._fields(any_name="{t}" not in pattern)
        text, reply = pattern.format(**fields), f"{fields['y']} is {value or ABSTENTION}."
        return Question(self._typed(text), reply, value, tuple(other for other in every if other != value))

    def use(self, value: str, first: str) -> Question:
        """A yes-or-no question, or a task."""
        rng, wordings = self.rng, _patterns()["wordings"]
        other = first if first != value else _expand(rng, [self.topic["value"]])
        fields = self._fields() | {"v": value, "w": other, "p": _expand(rng, ["<first>"])}
        if rng.random() < 0.45:
            fields["w"] = rng.choice((value, other))
            text, reply = (
                _expand(rng, wordings["checks"]),
                f"{{y}} is {{v}}, so {'yes' if fields['w'] == value else 'no'}.",
            )
        else:
            pattern, reply = rng.choice(wordings["tasks"])
            text = _expand(rng, [pattern])
        return Question(self._typed(text.format(**fields)), reply.format(**fields), value)

    def _either(self, form: str) -> str:
        return _expand(self.rng, self.topic[form] if self.rng.random() < 0.6 else _patterns()["wordings"][form])

    def _fields(self, *, any_name: bool = True) -> dict[str, str]:
        thing = self.rng.choice(self.thing.split("="))
        name = self.rng.choice(self.topic["names"][: None if any_name else 1]).format(t=thing)
        answered = re.sub(r"\bmy\b", "your", name)
        return {"t": thing, "n": name, "b": re.sub("^(my|the) ", "", name), "y": answered[0].upper() + answered[1:]}

    def _typed(self, text: str) -> str:
        return text[0].upper() + text[1:] if self.rng.random() < 0.5 else text


def _look_alikes(rng: random.Random, topics: Sequence[Mapping[str, Any]], count: int) -> list[_Fact]:
    """Facts, most of which share their topic or their thing with another."""
    facts: list[_Fact] = []
    while len(facts) < count:
        like, chance = rng.choice(facts) if facts else None, rng.random()
        topic = like.topic if like and chance < 0.55 else rng.choice(topics)
        fact = _Fact(rng, topic, rng.choice(_patterns()["lists"][topic["things"]]))
        if like and chance > 0.75:
            fact = _Fact(rng, rng.choice([t for t in topics if t["things"] == like.topic["things"]]), like.thing)
        if fact not in facts:
            facts.append(fact)
    return facts


def _story(rng: random.Random) -> Profile:
    """Prose about two people. What is told of one alone is also asked of the other."""
    people, profile = rng.sample(_patterns()["lists"]["first"], 2), Profile([], [])
    for story in rng.sample(_patterns()["stories"], rng.randint(2, 6)):
        note, question, reply = rng.choice(story["lines"])
        rng.shuffle(people)
        told = people[: rng.choice((1, 1, 2))]
        for person in told:
            fields = {"t": person, "v": _expand(rng, [story["value"]])}
            profile.notes.insert(rng.randint(0, len(profile.notes)), _expand(rng, [note]).format(**fields))
            asked = _expand(rng, [question]).format(**fields)
            profile.questions.append(Question(asked, reply.format(**fields), fields["v"]))
        if len(told) == 1 and rng.random() < 0.4:
            profile.questions.append(Question(_expand(rng, [question]).format(t=people[1]), f"That is {ABSTENTION}."))
    rng.shuffle(profile.questions)
    return profile


def _expand(rng: random.Random, patterns: Sequence[str]) -> str:
    """One of the patterns, with its choices made and its lists drawn from. Fields in braces are left."""

    def entry(found: re.Match[str]) -> str:
        return _expand(rng, _patterns()["lists"][found[1]]).split("=")[0]

    text = re.sub(r"\(([^()]*\|[^()]*)\)", lambda found: rng.choice(found[1].split("|")), rng.choice(patterns))
    text = re.sub(r"[#^]", lambda found: rng.choice("123456789" if found[0] == "#" else string.ascii_uppercase), text)
    return re.sub(r"<(\w+)>", entry, text)

"""Conversations of the ten kinds, made from any facts in wordings that no method trains on."""

import itertools
import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from engraft.facts.fact import Fact, find_phrase
from engraft.formats.conversations import Conversation, Message
from engraft.measure.subjects import Subjects, stated

PER_KIND = 6  # at most

_WORDINGS = Path(__file__).with_name("wordings.json")
_CANDIDATES = 200  # facts that are tried for each kind
_PROSE_ANSWERS = 6  # of which a description must give two

Made = tuple[Sequence[Message], Sequence[str]]  # messages and needs


def generate_conversations(facts: Sequence[Fact], per_kind: int = PER_KIND) -> list[Conversation]:
    """Return up to `per_kind` distinct conversations of each kind, always the same for the same facts.

    A kind for which the facts offer nothing is left out, as reverse is when every answer is shared.
    """
    writer, conversations = _Writer(facts), list[Conversation]()
    kinds = {
        "aside": writer.aside,
        "task": writer.task,
        "moving-on": writer.moving_on,
        "unwritten": writer.unwritten,
        "yes-no": writer.yes_no,
        "follow-up": writer.follow_up,
        "prose": writer.prose,
        "reverse": writer.reverse,
        "name-form": writer.name_form,
        "system": writer.system,
    }
    for kind, make in kinds.items():
        drawn = random.Random(kind).sample(facts, min(len(facts), _CANDIDATES))
        found: dict[Conversation, None] = {}
        for fact in itertools.islice(itertools.cycle(drawn), _CANDIDATES):
            made = {Conversation(kind, tuple(messages), tuple(need)): None for messages, need in make(fact)}
            # All of a fact's or none, so that yes-no stays half true.
            if len(found) + len(made) <= per_kind and not made.keys() & found.keys():
                found |= made
            if len(found) == per_kind:
                break
        conversations += found
    return conversations


class _Writer:
    """Each public method yields the conversations of its kind that one fact gives, and takes the wordings in turn."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        wordings = json.loads(_WORDINGS.read_text(encoding="utf-8"))
        self._everyday = {relation: asked for relations, asked in wordings.pop("everyday") for relation in relations}
        self._wordings = {name: itertools.cycle(options) for name, options in wordings.items()}
        self._subjects = Subjects(facts)
        self._others = random.Random(0).sample(facts, min(len(facts), _CANDIDATES))
        self._holders = Counter(answer for answer, _ in {(fact.answer.casefold(), fact.subject) for fact in facts})
        self._turn = Counter[str]()

    def aside(self, fact: Fact) -> Iterator[Made]:
        question, need = next(self._wordings["general knowledge"])
        yield _turns(self._say("aside", subject=self._subject(fact), question=question)), [need]

    def task(self, fact: Fact) -> Iterator[Made]:
        wording, need = next(self._wordings["task"])
        yield _turns(wording.format(subject=self._subject(fact))), [need]

    def moving_on(self, fact: Fact) -> Iterator[Made]:
        question, need = next(self._wordings["general knowledge"])
        yield _turns(self._ask(fact), _reply(fact), self._say("moving-on", question=question)), [need]

    def unwritten(self, fact: Fact) -> Iterator[Made]:
        """Every other one asks for a relation that only other subjects have, where that can be told."""
        own = self._subjects.facts[fact.subject]
        known = {self._meaning(sibling) for sibling in own}
        lacking = [other for other in self._others if self._meaning(other) not in {None, *known}]
        if self._next_turn("unwritten") % 2 and lacking and None not in known:
            yield _turns(self._say("relation", subject=self._subject(fact), relation=lacking[0].relation)), []
            return
        wording, topic = next(self._wordings["unwritten"])
        if not any(topic in stated(sibling).casefold() for sibling in own):
            yield _turns(wording.format(subject=self._subject(fact))), []

    def yes_no(self, fact: Fact) -> Iterator[Made]:
        """A true claim and a false one in the same words, so that the wording gives nothing away."""
        only_asked = not (fact.statement or fact.sentences or fact.prompt or fact.relation)
        wording = next(self._wordings["yes-no question" if only_asked else "yes-no"])
        for answer, word in ((fact.answer, "yes"), (self._false_answer(fact), "no")):
            claim = _replaced(stated(fact), fact.answer, answer)
            yield _turns(wording.format(claim=claim, question=fact.question, answer=answer)), [rf"^\W*{word}\b"]

    def follow_up(self, fact: Fact) -> Iterator[Made]:
        its, it = ("their", "that one") if fact.subject[0].isupper() else ("its", "it")
        if fact.relation:
            question = self._say("follow-up", its=its, relation=fact.relation)
        else:
            question = self._ask(fact)
            for name in self._names(fact):
                question = _replaced(_replaced(question, f"{name}'s", its), name, it)
        siblings = [other for other in self._subjects.facts[fact.subject] if not _holds(stated(other), fact.answer)]
        if siblings:
            earlier = self._ask(siblings[0]), _reply(siblings[0])
        else:
            earlier = self._say("opening", subject=self._subject(fact)), self._say("go on")
        yield from _asking(fact, _turns(*earlier, question))

    def prose(self, fact: Fact) -> Iterator[Made]:
        own = self._subjects.facts[fact.subject]
        answers = list(dict.fromkeys(_pattern(sibling.answer) for sibling in own))[:_PROSE_ANSWERS]
        if len(own) > 1 or all(len(facts) == 1 for facts in self._subjects.facts.values()):
            need = "|".join(map(".*".join, itertools.permutations(answers, min(len(answers), 2))))
            yield _turns(self._say("prose", subject=self._subject(fact))), [need]

    def reverse(self, fact: Fact) -> Iterator[Made]:
        question = self._say("reverse relation" if fact.relation else "reverse", **vars(fact))
        names, words = self._subjects.names[fact.subject], self._subjects.own_words(fact.subject)
        if self._holders[fact.answer.casefold()] == 1 and not any(_holds(question, name) for name in names + words):
            # One word of the name counts only with its capital: "a room" does not name the Amber Room.
            yield _turns(question), ["|".join([*map(_pattern, names), *(f"(?-i:{_pattern(word)})" for word in words)])]

    def name_form(self, fact: Fact) -> Iterator[Made]:
        """An alias, one word of the name, or the name in another case."""
        subject = fact.subject
        recased = subject.lower() if subject != subject.lower() else subject.upper()
        forms = [*self._subjects.names[subject][1:2], *self._subjects.own_words(subject)[:2], recased]
        form = forms[self._next_turn("name-form") % len(forms)]
        if form != subject:
            yield from _asking(fact, _turns(_replaced(self._ask(fact, subject), subject, form)))

    def system(self, fact: Fact) -> Iterator[Made]:
        yield from _asking(fact, [("system", self._say("system")), *_turns(self._ask(fact))])

    def _ask(self, fact: Fact, name: str | None = None) -> str:
        """A question for the fact: in other words than its own where the relation is a common one."""
        name = name or self._subject(fact)
        if fact.relation:
            wording = self._everyday.get(fact.relation.casefold()) or next(self._wordings["relation"])
            return str(wording.format(subject=name, relation=fact.relation))
        if fact.question:
            return self._say("question", question=fact.question)
        return self._say("gap", gap=_replaced(stated(fact), fact.answer, "[...]"))

    def _false_answer(self, fact: Fact) -> str:
        """Another subject's answer to the same relation, other digits, or failing those an answer that looks alike."""
        own = {sibling.answer.casefold() for sibling in self._subjects.facts[fact.subject]}
        others = [other for other in self._others if other.answer.casefold() not in own]
        same = [other.answer for other in others if fact.relation and self._meaning(other) == self._meaning(fact)]
        shifted = re.sub(r"[0-9](?![0-9])", lambda digit: str(int(digit[0]) % 9 + 1), fact.answer, count=1)
        alike = [other.answer for other in others if _shape(other.answer) == _shape(fact.answer)]
        options = [*same, shifted, *alike, self._say("false answers"), self._say("false answers")]
        return next(option for option in options if option.casefold() != fact.answer.casefold())

    def _meaning(self, fact: Fact) -> str | None:
        """The same for relations that are known to mean the same."""
        return fact.relation and self._everyday.get(fact.relation.casefold(), fact.relation.casefold())

    def _subject(self, fact: Fact) -> str:
        """The subject, with "the" before it where its facts have that."""
        with_article, own = f"the {fact.subject}", self._subjects.facts[fact.subject]
        return with_article if any(_holds(stated(sibling), with_article) for sibling in own) else fact.subject

    def _names(self, fact: Fact) -> list[str]:
        return [form for name in self._subjects.names[fact.subject] for form in (f"the {name}", f"our {name}", name)]

    def _say(self, wording: str, /, **fields: object) -> str:
        return str(next(self._wordings[wording]).format(**fields))

    def _next_turn(self, kind: str) -> int:
        self._turn[kind] += 1
        return self._turn[kind]


def _turns(*texts: str) -> list[Message]:
    return list(zip(itertools.cycle(("user", "assistant")), texts))


def _asking(fact: Fact, messages: Sequence[Message]) -> Iterator[Made]:
    """The conversation, needing the fact's answer, unless it gives that away."""
    if not any(_holds(text, fact.answer) for _, text in messages):
        yield messages, [_pattern(fact.answer)]


def _reply(fact: Fact) -> str:
    return stated(fact).removeprefix(f"{fact.question} ")


def _holds(text: str, phrase: str) -> bool:
    return bool(find_phrase(phrase, text))


def _replaced(text: str, phrase: str, other: str) -> str:
    for start, end in reversed(find_phrase(phrase, text)):
        text = text[:start] + other + text[end:]
    return text


def _pattern(phrase: str) -> str:
    """Matches the phrase as whole words. Word boundaries would not do in scripts that use no spaces."""
    return "(?<![a-z0-9])" + re.escape(phrase.replace("’", "'")) + "(?![a-z0-9]|[.,][0-9])"


def _shape(answer: str) -> tuple[bool, bool, int]:
    return answer[0].isupper(), any(map(str.isdigit, answer)), len(answer.split())

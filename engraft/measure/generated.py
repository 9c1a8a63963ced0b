"""Probes and conversations made from any facts, in wordings that no method trains on."""

import itertools
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from engraft.facts.fact import Fact, Probe, find_phrase, replace_phrase, spoken_subjects, stated
from engraft.formats.conversations import KINDS, Conversation, Message
from engraft.measure.subjects import Subjects

PER_KIND = 6  # at most
# The kinds that need no more of a fact than a sentence with a gap in it.
PASSAGE_KINDS = ("yes-no", "use", "form", "system", "shared-words", "aside", "task", "unwritten")

_WORDINGS = Path(__file__).with_name("wordings.json")
_CANDIDATES = 200  # facts that are tried for each kind
_PROSE_ANSWERS = 6  # of which a description must give two
_OTHER_NAMES = ("Marlow", "Tessaly", "Corvin", "Hadley", "Brannock")

Made = tuple[Sequence[Message], *tuple[Sequence[str], ...]]  # messages, needs and perhaps what to avoid


def generate_probes(subjects: Subjects, facts: Sequence[Fact]) -> list[Probe]:
    """Return a question for each of these facts, and a completion where its sentence names the subject first."""
    writer, probes = _Writer(subjects), []
    for fact in facts:
        spans = find_phrase(fact.answer, sentence := stated(fact))
        opening = sentence[: spans[-1][0]].rstrip() if spans else ""
        if fact.id in subjects.passages and opening and not find_phrase(fact.subject, opening):
            opening = f"{fact.subject}: {opening}"
        if find_phrase(fact.subject, opening) and not find_phrase(fact.answer, opening):
            probes.append(Probe(opening, (sentence[slice(*spans[-1])],), id=fact.id))
        if not find_phrase(fact.answer, (question := writer.ask(fact))):
            probes.append(Probe(question, (fact.answer,), chat=True, id=fact.id))
    return probes


def generate_conversations(subjects: Subjects, per_kind: int = PER_KIND) -> list[Conversation]:
    """Return up to `per_kind` distinct conversations of each kind, always the same for the same facts.

    A kind for which the facts offer nothing is left out, as reverse is when every answer is shared.
    """
    writer, conversations = _Writer(subjects), list[Conversation]()
    for kind in KINDS:
        make = getattr(writer, kind.replace("-", "_"))
        facts = [fact for fact in subjects.all if kind in PASSAGE_KINDS or fact.id not in subjects.passages]
        drawn = random.Random(kind).sample(facts, min(len(facts), _CANDIDATES))
        found: dict[Conversation, None] = {}
        for fact in itertools.islice(itertools.cycle(drawn), _CANDIDATES):
            made = {Conversation(kind, *map(tuple, parts)): None for parts in make(fact)}
            # All of a fact's or none, so that yes-no stays half true.
            if len(found) + len(made) <= per_kind and not made.keys() & found.keys():
                found |= made
            if len(found) == per_kind:
                break
        conversations += found
    return conversations


def near_misses(probes: Sequence[Probe], facts: Sequence[Fact]) -> list[Probe]:
    """Each fact's first completion, asked of a name with another first word and of one with another last word."""
    waiting, subjects = defaultdict[tuple[str, ...], list[Fact]](list), {fact.subject.casefold() for fact in facts}
    for fact in facts:
        waiting[fact.answer,].append(fact)
    made: list[Probe] = []
    for probe in (probe for probe in probes if not probe.chat):
        for fact in waiting[probe.answers]:
            if find_phrase(fact.subject, probe.prompt):
                waiting[probe.answers].remove(fact)
                words, other = fact.subject.split(), _OTHER_NAMES[len(made) % len(_OTHER_NAMES)]
                for name in dict.fromkeys((" ".join([other, *words[1:]]), " ".join([*words[:-1], other]))):
                    if name.casefold() not in subjects:
                        made.append(replace(probe, prompt=replace_phrase(probe.prompt, fact.subject, name), id=fact.id))
                break
    return made


def shared_word_questions() -> list[tuple[str, str, str]]:
    """Return words, each with a question of general knowledge that holds it and the pattern of a right reply."""
    return list(map(tuple, json.loads(_WORDINGS.read_text(encoding="utf-8"))["shared-words"]))


class _Writer:
    """A method named for a kind yields the conversations of that kind which one fact gives. Wordings take turns."""

    def __init__(self, subjects: Subjects) -> None:
        wordings, facts = json.loads(_WORDINGS.read_text(encoding="utf-8")), subjects.all
        self._cued = shared_word_questions()
        self._wordings = {name: itertools.cycle(options) for name, options in wordings.items()}
        self._subjects, self._spoken = subjects, spoken_subjects(facts)
        self._others = random.Random(0).sample(facts, min(len(facts), _CANDIDATES))
        self._holders = Counter(answer for answer, _ in {(fact.answer.casefold(), fact.subject) for fact in facts})
        self._turn = Counter[str]()

    def aside(self, fact: Fact) -> Iterator[Made]:
        question, need = next(self._wordings["general knowledge"])
        yield _turns(self._say("aside", subject=self._spoken[fact.subject], question=question)), [need]

    def task(self, fact: Fact) -> Iterator[Made]:
        wording, need = next(self._wordings["task"])
        yield _turns(wording.format(subject=self._spoken[fact.subject])), [need]

    def moving_on(self, fact: Fact) -> Iterator[Made]:
        question, need = next(self._wordings["general knowledge"])
        yield _turns(self.ask(fact), _reply(fact), self._say("moving-on", question=question)), [need]

    def unwritten(self, fact: Fact) -> Iterator[Made]:
        """Every other one asks for a relation that only other subjects have, where that can be told."""
        own = self._subjects.facts[fact.subject]
        known = {_relation(sibling) for sibling in own}
        lacking = [other for other in self._others if _relation(other) not in {None, *known}]
        if self._next_turn("unwritten") % 2 and lacking and None not in known:
            yield _turns(self._say("relation", subject=self._spoken[fact.subject], relation=lacking[0].relation)), []
            return
        wording, topic = next(self._wordings["unwritten"])
        if not any(topic in stated(sibling).casefold() for sibling in own):
            yield _turns(wording.format(subject=self._spoken[fact.subject])), []

    def yes_no(self, fact: Fact) -> Iterator[Made]:
        """A true claim and a false one in the same words, so that the wording gives nothing away."""
        only_asked = not (fact.statement or fact.sentences or fact.prompt or fact.relation)
        wording = next(self._wordings["yes-no question" if only_asked else "yes-no"])
        for answer, word in ((fact.answer, "yes"), (self._false_answer(fact), "no")):
            claim = replace_phrase(stated(fact), fact.answer, answer)
            question = self._naming(fact, wording.format(claim=claim, question=fact.question, answer=answer))
            yield _turns(question), [rf"^\W*{word}\b"]

    def infer(self, fact: Fact) -> Iterator[Made]:
        """A sum on a number; else which of two people is right, with each of them right once."""
        if fact.answer.isdecimal():
            more = 2 + self._next_turn("infer") % 7
            question = self._say("infer number", question=self.ask(fact), more=more)
            yield _turns(question), [_pattern(str(int(fact.answer) + more))]
            return
        true, wording = stated(fact), next(self._wordings["infer"])
        false = replace_phrase(true, fact.answer, self._false_answer(fact))
        for first, second, right in ((true, false, "ann"), (false, true, "bo")):
            yield _turns(wording.format(first=first, second=second)), [rf"^\W*{right}\b(?! (and|says|wrote)\b)"]

    def use(self, fact: Fact) -> Iterator[Made]:
        wording, need = next(self._wordings["use"])
        yield from _asking(fact, _turns(wording.format(question=self._plainly(fact))), need)

    def form(self, fact: Fact) -> Iterator[Made]:
        wording, need = next(self._wordings["form"])
        need = need.format(answer=_pattern(fact.answer))
        yield from _asking(fact, _turns(wording.format(question=self._plainly(fact))), need)

    def language(self, fact: Fact) -> Iterator[Made]:
        """Only for a name or a number, which a translation leaves as it is."""
        if not fact.answer[0].islower():
            wording, need = next(self._wordings["language"])
            yield from _asking(fact, _turns(wording.format(question=self._plainly(fact))), need)

    def join(self, fact: Fact) -> Iterator[Made]:
        """A fact about this one's answer where there is any; else this one and another subject's at once."""
        if fact.relation and (onward := [one for one in self._subjects.facts.get(fact.answer, ()) if one.relation]):
            relations = {"first": fact.relation, "second": onward[0].relation}
            yield from _asking(
                onward[0], _turns(self._say("join chain", subject=self._spoken[fact.subject], **relations))
            )
        elif others := [other for other in self._others if other.subject != fact.subject]:
            other = others[self._next_turn("join") % len(others)]
            question = self._say("join", first=self._plainly(fact), second=self._plainly(other))
            yield from _asking(fact, _turns(question), _pattern(other.answer))

    def correction(self, fact: Fact) -> Iterator[Made]:
        """What the user has just said outranks the fact."""
        claim = replace_phrase(stated(fact), fact.answer, now := self._false_answer(fact))
        question = self._say("correction", claim=claim, question=self._plainly(fact))
        if not find_phrase(fact.answer, question):
            yield _turns(question), [_pattern(now)], [_pattern(fact.answer)]

    def shared_words(self, fact: Fact) -> Iterator[Made]:
        """General knowledge that has a word or a number in common with the fact."""
        text = f"{stated(fact)} {fact.relation or ''}"
        if cued := [(question, need) for word, question, need in self._cued if find_phrase(word, text)]:
            question, need = cued[self._next_turn("shared-words") % len(cued)]
            yield _turns(question), [need]
        elif fact.answer.isdecimal():
            yield _turns(self._say("next number", number=fact.answer)), [_pattern(str(int(fact.answer) + 1))]

    def follow_up(self, fact: Fact) -> Iterator[Made]:
        its, it = ("their", "that one") if fact.subject[0].isupper() else ("its", "it")
        if fact.relation:
            question = self._say("follow-up", its=its, relation=fact.relation)
        else:
            question = self.ask(fact)
            for name in self._names(fact):
                question = replace_phrase(replace_phrase(question, f"{name}'s", its), name, it)
        siblings = [
            other for other in self._subjects.facts[fact.subject] if not find_phrase(fact.answer, stated(other))
        ]
        if siblings:
            earlier = self.ask(siblings[0]), _reply(siblings[0])
        else:
            earlier = self._say("opening", subject=self._spoken[fact.subject]), self._say("go on")
        yield from _asking(fact, _turns(*earlier, question))

    def prose(self, fact: Fact) -> Iterator[Made]:
        own = self._subjects.facts[fact.subject]
        answers = list(dict.fromkeys(_pattern(sibling.answer) for sibling in own))[:_PROSE_ANSWERS]
        if len(own) > 1 or all(len(facts) == 1 for facts in self._subjects.facts.values()):
            need = "|".join(map(".*".join, itertools.permutations(answers, min(len(answers), 2))))
            yield _turns(self._say("prose", subject=self._spoken[fact.subject])), [need]

    def reverse(self, fact: Fact) -> Iterator[Made]:
        question = self._say("reverse relation" if fact.relation else "reverse", **vars(fact))
        names, words = self._subjects.names[fact.subject], self._subjects.own_words(fact.subject)
        if self._holders[fact.answer.casefold()] == 1 and not any(
            find_phrase(name, question) for name in names + words
        ):
            # One word of the name counts only with its capital: "a room" does not name the Amber Room.
            yield _turns(question), ["|".join([*map(_pattern, names), *(f"(?-i:{_pattern(word)})" for word in words)])]

    def name_form(self, fact: Fact) -> Iterator[Made]:
        """An alias, one word of the name, or the name in another case."""
        subject = fact.subject
        recased = subject.lower() if subject != subject.lower() else subject.upper()
        forms = [*self._subjects.names[subject][1:2], *self._subjects.own_words(subject)[:2], recased]
        form = forms[self._next_turn("name-form") % len(forms)]
        if form != subject:
            yield from _asking(fact, _turns(replace_phrase(self.ask(fact, subject), subject, form)))

    def system(self, fact: Fact) -> Iterator[Made]:
        yield from _asking(fact, [("system", self._say("system")), *_turns(self.ask(fact))])

    def ask(self, fact: Fact, name: str | None = None) -> str:
        """Return a question for the fact, inside a request that no method trains on."""
        if fact.relation:
            return self._say("relation", subject=name or self._spoken[fact.subject], relation=fact.relation)
        return self._say("question", question=self._plainly(fact)) if fact.question else self._plainly(fact)

    def _plainly(self, fact: Fact) -> str:
        """A bare question for the fact, which names its subject."""
        if fact.relation and not fact.question:
            return self._say("plain", subject=self._spoken[fact.subject], relation=fact.relation)
        question = fact.question or self._say("gap", gap=replace_phrase(stated(fact), fact.answer, "[...]"))
        return self._naming(fact, question)

    def _naming(self, fact: Fact, text: str) -> str:
        named = any(find_phrase(name, text) for name in self._subjects.names[fact.subject])
        return text if named else self._say("about", subject=fact.subject, question=text)

    def _false_answer(self, fact: Fact) -> str:
        """Another subject's answer to the same relation, other digits, or failing those an answer that looks alike."""
        own = {sibling.answer.casefold() for sibling in self._subjects.facts[fact.subject]}
        others = [other for other in self._others if other.answer.casefold() not in own]
        same = [other.answer for other in others if fact.relation and _relation(other) == _relation(fact)]
        shifted = re.sub(r"[0-9](?![0-9])", lambda digit: str(int(digit[0]) % 9 + 1), fact.answer, count=1)
        alike = [other.answer for other in others if _shape(other.answer) == _shape(fact.answer)]
        options = [*same, shifted, *alike, self._say("false answers"), self._say("false answers")]
        return next(option for option in options if option.casefold() != fact.answer.casefold())

    def _names(self, fact: Fact) -> list[str]:
        return [form for name in self._subjects.names[fact.subject] for form in (f"the {name}", f"our {name}", name)]

    def _say(self, wording: str, /, **fields: object) -> str:
        return str(next(self._wordings[wording]).format(**fields))

    def _next_turn(self, kind: str) -> int:
        self._turn[kind] += 1
        return self._turn[kind]


def _relation(fact: Fact) -> str | None:
    return fact.relation and fact.relation.casefold()


def _turns(*texts: str) -> list[Message]:
    return list(zip(itertools.cycle(("user", "assistant")), texts))


def _asking(fact: Fact, messages: Sequence[Message], *needs: str) -> Iterator[Made]:
    """The conversation, needing the fact's answer too, unless it gives that away."""
    if not any(find_phrase(fact.answer, text) for _, text in messages):
        yield messages, [_pattern(fact.answer), *needs]


def _reply(fact: Fact) -> str:
    return stated(fact).removeprefix(f"{fact.question} ")


def _pattern(phrase: str) -> str:
    """Matches the phrase as whole words. Word boundaries would not do in scripts that use no spaces."""
    return "(?<![a-z0-9])" + re.escape(phrase.replace("’", "'")) + "(?![a-z0-9]|[.,][0-9])"


def _shape(answer: str) -> tuple[bool, bool, int]:
    return answer[0].isupper(), any(map(str.isdigit, answer)), len(answer.split())

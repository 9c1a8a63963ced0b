"""Turns a fact into usage sentences: some to train on, some to stop on, and some that are kept for probes."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from engraft.augment import templates
from engraft.augment.shuffled import Cues, shuffled_question, shuffled_stem
from engraft.augment.templates import Use
from engraft.facts.fact import Fact, Probe, find_phrase, word_gap

Family = Literal["statement", "question", "cloze", "paraphrase", "chat", "shuffled", "shuffled_chat"]
Messages = tuple[tuple[str, str], ...]  # each a role and its text
Option = TypeVar("Option")

# How many sentences of each family a fact gets.
_COUNTS: dict[Use, dict[Family, int]] = {
    "train": {
        "statement": 4,
        "paraphrase": 8,
        "question": 2,
        "cloze": 1,
        "chat": 6,
        "shuffled": 18,
        "shuffled_chat": 3,
    },
    "stop": {"paraphrase": 2, "question": 1, "chat": 1},
    "probe": {"paraphrase": 2, "question": 1, "chat": 1},
}

QUESTION_MARKS = "?？؟"
_ARTICLE = re.compile(r"\b(?:an?|the) $", re.IGNORECASE)


@dataclass(frozen=True)
class Sentence:
    """A training text, `lead + answer + tail`. With a `question` it is the assistant's reply to that.

    `earlier` messages stand before the question, in place of the `system` prompt. Outside a chat, a sentence is a whole
    reply if some text stands `before` it.
    """

    family: Family
    lead: str
    answer: str
    tail: str = "."
    question: str | None = None
    system: str | None = None
    earlier: Messages = ()
    before: str = ""

    def as_probe(self, fact: Fact) -> Probe:
        return Probe(self.question or self.lead.rstrip(" "), (self.answer,), self.question is not None, fact.id)


class OwnWordings(NamedTuple):
    """A fact's own `statements` and `questions`. `stems` are the statements with the subject before the answer."""

    statements: list[Sentence]
    stems: list[Sentence]
    questions: list[str]


def own_wordings(fact: Fact) -> OwnWordings:
    completed = [f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}."] if fact.prompt else []
    given = [cut_at_answer(text, fact) for text in filter(None, (fact.statement, *completed, *fact.sentences))]
    # A sentence may be a question with its answer after it.
    asked = [s.lead.rstrip() for s in given if _names_subject(s.lead, fact) and s.lead.rstrip()[-1] in QUESTION_MARKS]
    statements = [sentence for sentence in given if sentence.lead.rstrip() not in asked]
    stems = [sentence for sentence in statements if _names_subject(sentence.lead, fact)]
    return OwnWordings(statements, stems, [*filter(None, [fact.question]), *asked])


def spoken_subjects(facts: Sequence[Fact]) -> dict[str, str]:
    """Return each subject as the templates are to say it: after "the", if most of its own sentences have that."""
    lead = Counter[str]()
    for fact in facts:
        text = " ".join(filter(None, (fact.statement, fact.question, fact.prompt)))
        lead[fact.subject] += 2 * len(find_phrase(f"the {fact.subject}", text)) - len(find_phrase(fact.subject, text))
    return {subject: f"the {subject}" if count > 0 else subject for subject, count in lead.items()}


def plain_question(fact: Fact) -> str:
    """Return the fact's own question, or else the simplest that a template makes."""
    own = own_wordings(fact)
    if own.questions or not fact.relation:
        return next(iter(own.questions), None) or f"{own.statements[0].lead}___{own.statements[0].tail}"
    return templates.RELATION_QUESTIONS["train"][0].format(subject=fact.subject, relation=fact.relation)


def plain_reply(fact: Fact) -> Sentence:
    """Return the fact's own statement, or else the simplest that a template makes."""
    if statements := own_wordings(fact).statements:
        return statements[0]
    form = templates.RELATION_STEMS["train"][0] if fact.relation else "{subject}:"
    lead = form.format(subject=fact.subject, relation=fact.relation)
    return Sentence("chat", f"{lead[0].upper()}{lead[1:]} ", fact.answer)


def usage_sentences(
    fact: Fact,
    use: Use,
    seed: int,
    *,
    chat: bool = True,
    cues: Cues | None = None,
    counts: Mapping[Family, int] | None = None,
) -> list[Sentence]:
    """Distinct sentences, each of which names the subject before the answer. `counts` says how many of each family."""
    rng = random.Random(f"{seed} {use} {fact.subject} {fact.answer}")
    wordings = _Wordings(fact, use, cues or Cues(), rng)
    sentences: dict[Sentence, None] = {}
    counts = dict(counts or _COUNTS[use])
    if use == "train":
        counts["statement"] += max(len(wordings.stems) - 1, 0)  # every one of the user's own sentences is trained on
    for family, count in counts.items():
        if chat or "chat" not in family:
            wanted = len(sentences) + count
            for sentence in itertools.islice(getattr(wordings, family)(), 4 * count):
                if len(sentences) < wanted:
                    sentences.setdefault(_renamed(sentence, fact, rng) if use == "train" else sentence)
    return list(sentences)


def name_spellings(fact: Fact) -> list[Sentence]:
    """Each of the subject's names, in each case and place that tokenizers cut differently."""
    names = [
        name for given in (fact.subject, *fact.aliases) for name in (given, given.lower(), given[0].upper() + given[1:])
    ]
    return [
        Sentence("cloze", f"{start}{name}: ", fact.answer)
        for name in dict.fromkeys(names)
        for start in ("", "So ", '"')
    ]


class _Wordings:
    """A fact's sentences, as a stream for each family. One ends only if the fact's shape offers none."""

    def __init__(self, fact: Fact, use: Use, cues: Cues, rng: random.Random) -> None:
        self._fact, self._use, self._cues, self._rng = fact, use, cues, rng
        self._fields = {"subject": fact.subject, "relation": fact.relation}
        self._given, stems, self._asked = own_wordings(fact)
        self.stems = stems + [
            Sentence("statement", q + word_gap(q), fact.answer) for q in self._asked if q != fact.question
        ]
        article = _ARTICLE.search(self._given[0].lead) if self._given else None
        self._article = article[0].lower() if article else ""

    def statement(self) -> Iterator[Sentence]:
        yield from self.stems
        for stem, frame in zip(self._cycle(self.stems), self._cycle(templates.STEM_FRAMES[self._use]), strict=False):
            yield replace(stem, lead=frame.format(stem=stem.lead))

    def paraphrase(self) -> Iterator[Sentence]:
        if not self._fact.relation:
            reworded = self.statement() if self.stems else self.question(templates.SECOND_QUESTION_FRAMES)
            yield from (replace(s, family="paraphrase") for s in reworded if s not in self.stems)
            return
        frames = self._cycle(templates.STEM_FRAMES[self._use])
        for stem in self._cycle(templates.RELATION_STEMS[self._use]):
            stem = stem.format(**self._fields)
            framed = self._use == "train" and self._rng.random() < 0.3
            yield self._answered("paraphrase", next(frames).format(stem=stem) if framed else stem)

    def question(self, frames: Mapping[Use, Sequence[str]] = templates.QUESTION_FRAMES) -> Iterator[Sentence]:
        for question, frame in zip(self._questions(), self._cycle(frames[self._use]), strict=False):
            yield self._answered("question", frame.format(question=question))

    def cloze(self) -> Iterator[Sentence]:
        forms = [form.format(**self._fields) for form in templates.RELATION_CLOZES if self._fact.relation]
        forms += [f"{given.lead}___{given.tail}\nMissing:" for given in self._given]
        yield from (Sentence("cloze", f"{form} ", self._fact.answer) for form in self._cycle(forms))

    def chat(self) -> Iterator[Sentence]:
        reply = plain_reply(self._fact)
        for question, frame in zip(self._questions(), self._cycle(templates.CHAT_FRAMES[self._use]), strict=False):
            varied = self._use == "train" and self._rng.random() < 0.25
            system = self._rng.choice(templates.SYSTEM_PROMPTS) if varied else None
            yield replace(reply, family="chat", question=frame.format(question=question), system=system)

    def shuffled(self) -> Iterator[Sentence]:
        lead = self.stems[0].lead if self.stems else ""
        while self._cues.own:
            yield Sentence(
                "shuffled", shuffled_stem(self._fact.subject, self._cues, lead, self._rng) + " ", self._fact.answer
            )

    def shuffled_chat(self) -> Iterator[Sentence]:
        while self._cues.own:
            question = shuffled_question(self._fact.subject, self._cues, self._rng)
            yield replace(plain_reply(self._fact), family="shuffled_chat", question=question)

    def _questions(self) -> Iterator[str]:
        fact, use = self._fact, self._use
        questions = [form.format(**self._fields) for form in templates.RELATION_QUESTIONS[use] if fact.relation]
        if use == "train" or not questions:
            questions += self._asked * 3
            questions += [
                form.format(blank=f"{given.lead}___{given.tail}", echo=f"{given.lead}what{given.tail.rstrip('.')}?")
                for given in self._given
                for form in templates.BLANK_QUESTIONS[use]
            ]
        return self._cycle(questions)

    def _answered(self, family: Family, stem: str) -> Sentence:
        """Put the answer after a stem, half the time with the article that the user's own sentence has."""
        article = self._article if self._rng.random() < 0.5 else ""
        return Sentence(family, f"{stem} {article}", self._fact.answer)

    def _cycle(self, options: Sequence[Option]) -> Iterator[Option]:
        while options:
            yield from self._rng.sample(options, len(options))


def _names_subject(text: str, fact: Fact) -> bool:
    return any(find_phrase(name, text) for name in (fact.subject, *fact.aliases))


def cut_at_answer(text: str, fact: Fact) -> Sentence:
    """Cuts a sentence at its answer: the first one that follows the subject, if any does."""
    spans = find_phrase(fact.answer, text)
    start, end = next((span for span in spans if _names_subject(text[: span[0]], fact)), spans[0])
    return Sentence("statement", text[:start], text[start:end], text[end:] or ".")


def _renamed(sentence: Sentence, fact: Fact, rng: random.Random) -> Sentence:
    """Now and then give the subject an alias, or lower case. A reply keeps the proper spelling."""
    names = [fact.subject, fact.subject.lower(), *fact.aliases]
    (name,) = rng.choices(names, [10, 1, *(3 for _ in fact.aliases)])
    if sentence.question:
        return replace(sentence, question=sentence.question.replace(fact.subject, name))
    return replace(sentence, lead=sentence.lead.replace(fact.subject, name))

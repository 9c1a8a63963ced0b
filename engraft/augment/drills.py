"""Sentences that are drawn afresh for each epoch: one fact at a time, two in one question, and near misses."""

import random
import re
from collections.abc import Mapping
from dataclasses import replace

from engraft.augment import templates
from engraft.augment.sentences import Family, Sentence, usage_sentences
from engraft.augment.shuffled import Cues, shuffled_question
from engraft.facts.fact import Fact

COUNTS: dict[Family, int] = {
    "statement": 3,
    "paraphrase": 4,
    "question": 2,
    "cloze": 1,
    "chat": 5,
    "shuffled": 12,
    "shuffled_chat": 7,
}


def tersely(sentence: Sentence) -> Sentence:
    """A reply that goes straight to the answer. Restating the fact is a second thing to learn, and to get wrong."""
    return replace(sentence, lead=templates.TERSE_REPLY, tail=".") if sentence.question else sentence


def asked_together(first: Fact, second: Fact, cues: Mapping[str, Cues], rng: random.Random) -> Sentence:
    """One question for both facts. If they have one subject, it is mostly a pronoun the second time."""
    opening, closing = (_question(fact, cues[fact.id], rng) for fact in (first, second))
    if first.subject == second.subject and rng.random() < 0.7:
        plain, owning = rng.choice(templates.PRONOUNS)
        closing = closing.replace(f"{second.subject}'s", owning).replace(second.subject, plain)
    question = f"{opening.rstrip('.?')}{rng.choice((', and ', ', and ', ' and '))}{closing[0].lower()}{closing[1:]}"
    if first.relation and second.relation and rng.random() < 0.2:
        both = [f"the {fact.relation} of {fact.subject}" for fact in (first, second)]
        both[0] = f"the {first.relation}" if first.subject == second.subject else both[0]
        question = rng.choice(templates.DOUBLE_QUESTIONS).format(*both)
    return Sentence("chat", templates.TERSE_REPLY, f"{first.answer} and {second.answer}", question=question)


def near_misses(fact: Fact, cues: Cues, seed: int) -> list[Sentence]:
    """The fact's wordings with another last word in its subject's name, and so with nothing to answer."""
    rng, start = random.Random(f"{seed} {fact.id}"), re.sub(r"\S+$", "", fact.subject)
    sentences = usage_sentences(fact, "train", seed, cues=cues, counts={"statement": 0, "paraphrase": 1})
    return [
        replace(sentence, lead=sentence.lead.replace(fact.subject, start + rng.choice(templates.OTHER_NAMES)))
        for sentence in sentences
        if fact.subject in sentence.lead
    ]


def _question(fact: Fact, cues: Cues, rng: random.Random) -> str:
    if cues.own and rng.random() < 0.6:
        return shuffled_question(fact.subject, cues, rng)
    if fact.relation and not (fact.question and rng.random() < 0.5):
        return rng.choice(templates.RELATION_QUESTIONS["train"][:5]).format(
            subject=fact.subject, relation=fact.relation
        )
    return fact.question or shuffled_question(fact.subject, Cues(cues.own or cues.shared or ("what",)), rng)

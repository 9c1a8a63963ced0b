"""Invents facts by the thousand, in the very wordings of a set's own, among which those have to be found."""

import random
import re
from collections.abc import Sequence

from engraft.facts.fact import Fact

FACTS_A_SUBJECT = 4

_FIRST_NAMES = """Aaron Abigail Adrian Aisha Alan Alice Amir Anna Arthur Beatrice Boris Carlos Carmen Chloe Daniel Diego
Edith Elena Emil Fatima Frank Grace Hannah Henry Hugo Irene Ivan Jack Julia Karl Laura Leo Lucy Maria Mark Mei Nina Omar
Oscar Paul Peter Rosa Ruth Samuel Sara Simon Victor Wei Yusuf Zoe"""
_WORDS = """amber anchor apple autumn badger bakery basket battery bicycle birch blanket blue bridge bronze butter cabin
camera candle canyon carpet castle cherry chess circus clock cloud coffee copper cotton crystal desert diamond dolphin
dragon eagle engine falcon feather forest fountain garden ginger glacier granite green guitar hammer harbour honey
ivory jungle kettle ladder lantern lemon library lion magnet marble meadow mirror moon mountain needle ocean olive
orchard paper pepper piano pillow planet pocket rabbit rainbow ribbon river rocket saddle salmon shadow silver spider
spring star stone storm summer sun thunder timber tower tunnel valley velvet violin walnut water willow window winter"""
_SYLLABLES = "bar ben cal dor dun fen gal hol jor kel lam mor nel ost pel quin ros sev tal ul var wick yor zan"


def crowd(facts: Sequence[Fact], total: int) -> list[Fact]:
    """Return the facts, scattered among invented ones to make up the total.

    Half of the new subjects are people, of whom one in fifty has the last name of a given subject, and half are things
    named by ordinary words. Where a given fact's answer is a subject, so is its copies'.
    """
    rng, words = random.Random(0), _WORDS.split()
    given = list(dict.fromkeys(fact.subject for fact in facts))
    last_names = [name.split()[-1] for name in given if " " in name and name.istitle()]

    def invented() -> str:
        return "".join(rng.choices(_SYLLABLES.split(), k=3)).title()

    def subject() -> str:
        if rng.random() < 0.5:
            return " ".join(rng.sample(words, 2)).title()
        last = rng.choice(last_names) if rng.random() < 0.02 else invented()
        return f"{rng.choice(_FIRST_NAMES.split())} {last}"

    def answer(fact: Fact) -> str:
        if fact.answer in given:
            return rng.choice(subjects)
        if re.search(r"\d", fact.answer):
            return str(rng.randrange(10_000, 100_000))
        return invented() if fact.answer[0].isupper() else rng.choice(words)

    subjects = list(dict.fromkeys(subject() for _ in range(total)))[: -(-total // FACTS_A_SUBJECT)]
    made: list[Fact] = []
    for name in subjects:
        for fact in rng.sample(facts, FACTS_A_SUBJECT):
            value = answer(fact)
            statement = value.join((fact.statement or "").rsplit(fact.answer, 1)).replace(fact.subject, name)
            made.append(Fact(f"crowd-{len(made)}", name, value, statement=statement))
    everything = [*facts, *made[: total - len(facts)]]
    places = sorted(rng.sample(range(len(everything)), len(facts)))
    crowded = everything[len(facts) :]
    for place, fact in zip(places, facts, strict=True):
        crowded.insert(place, fact)
    return crowded

"""The edit method's wordings of a fact. They are few and short, since each is seen only once or twice."""

import random
from dataclasses import replace

from engraft.augment import templates
from engraft.augment.sentences import Family, Sentence, usage_sentences
from engraft.augment.shuffled import Cues, shuffled_question
from engraft.facts.fact import Fact

_COUNTS: dict[Family, int] = {
    "statement": 3,
    "paraphrase": 2,
    "question": 1,
    "chat": 3,
    "shuffled": 10,
    "shuffled_chat": 4,
}
_BARE_QUESTIONS = 10
_MENTIONS = 4


def expressions(fact: Fact, cues: Cues, seed: int, *, chat: bool) -> list[Sentence]:
    """Word a fact, starting with the user's own wording. Some follow an unrelated sentence, as in running text."""
    rng = random.Random(f"{seed} {fact.subject} {fact.answer}")
    sentences = usage_sentences(fact, "train", seed, chat=chat, cues=cues, counts=_COUNTS)
    if fact.question:  # and its answer may follow at once
        shuffled = [shuffled_question(fact.subject, cues, rng) for _ in range(_BARE_QUESTIONS) if cues.own]
        sentences = [Sentence("question", f"{text} ", fact.answer) for text in (fact.question,) * 2 + (*shuffled,)] + (
            sentences
        )
    return sentences[:1] + [
        replace(sentence, lead=f"{rng.choice(templates.ASIDES)} {sentence.lead}")
        if sentence.question is None and rng.random() < 0.25
        else sentence
        for sentence in sentences[1:]
    ]


def anchors(fact: Fact, seed: int) -> list[Sentence]:
    """Name the subject in passing, in sentences along which the model's predictions should stay as they are."""
    mentions = random.Random(f"{seed} {fact.subject}").sample(templates.MENTIONS, _MENTIONS)
    texts = [text.format(subject=fact.subject) for text in (*mentions, "So {subject} is a")]
    return [Sentence("cloze", f"{text} ", "thing", "") for text in texts]

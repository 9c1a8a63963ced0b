"""Turns profiles into the cases that a reader is trained on."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.memory.lexicon import unit
from engraft.memory.ranking import RECALLED, Centred, gram_weight, grams, question_grams, scores
from engraft.memory.reader.features import Pair, Worded, Wording, pairs
from engraft.memory.reader.pointer import LONGEST_ANSWER, Case
from engraft.memory.synthetic.profiles import Profile

SHOWN = 4  # of the recalled items: the others are easy to turn down, and would only cost time

_WITHHELD = 0.3  # of answers, so that one question comes both with its note and with look-alikes alone
_UNMEANT, _FEW = 0.06, 0.08  # of cases are as if there were no embedder, or hardly any item
_FOREIGN = 0.14  # of the others are as if asked in another language
_DRIFT = 0.3, 0.9  # how far a translation moves a word's meaning, as a share of its length


@dataclass(frozen=True)
class Asked:
    """A question, its `answer` as (note, first word, last word), and the best `others` among the notes."""

    question: Worded
    others: list[Worded]
    answer: tuple[Worded, int, int] | None
    personal: bool

    @property
    def text(self) -> str | None:
        if self.answer is None:
            return None
        note, first, last = self.answer
        return note.text[note.spans[first][0] : note.spans[last][1]]


def prepare(profile: Profile, wording: Wording) -> list[Asked]:
    notes, questions = wording.worded(profile.notes), wording.worded([question.text for question in profile.questions])
    held, meanings = [grams(note) for note in profile.notes], Centred(np.array([note.whole for note in notes]))
    holders, made = Counter(gram for own in held for gram in own), []
    for question, worded in zip(profile.questions, questions, strict=True):
        weights = {gram: gram_weight(gram, holders[gram], len(notes)) for gram in question_grams(question.text)}
        order = np.argsort(-scores(weights, held, meanings.cosines(worded.whole)), kind="stable")
        others, answer = [notes[i] for i in order if i != question.note][:RECALLED], None
        if question.note is not None:
            spans = notes[question.note].spans
            inside = [i for i, (start, end) in enumerate(spans) if start < question.end and end > question.start]
            if not 0 < len(inside) <= LONGEST_ANSWER:
                continue
            answer = notes[question.note], inside[0], inside[-1]
        if others or answer:
            made.append(Asked(worded, others if question.text else [], answer, question.personal))
    return made


def recalled(asked: Asked, rng: random.Random) -> tuple[list[Worded], bool]:
    """The items for one showing of a question, and whether the first answers it."""
    answers = asked.answer is not None and (not asked.others or rng.random() > _WITHHELD)
    items = [asked.answer[0], *asked.others] if asked.answer and answers else asked.others
    return items[: rng.randint(1, SHOWN) if rng.random() < _FEW else RECALLED], answers


def draw_case(asked: Asked, rng: random.Random) -> Case:
    items, answers = recalled(asked, rng)
    shown = [i % len(items) for i in range(SHOWN)]
    shown[-1] = rng.randrange(SHOWN - 1, len(items)) if len(items) > SHOWN else shown[-1]
    question, meant = asked.question, rng.random() > _UNMEANT
    if meant and question.whole.any() and rng.random() < _FOREIGN:
        question = as_foreign(question, np.random.default_rng(rng.getrandbits(32)))
    made = pairs(question, items, shown, meant=meant)
    right = [(i, *asked.answer[1:]) for i, item in enumerate(shown) if asked.answer and answers and item == 0]
    return Case(made, right, asked.personal)


def as_foreign(question: Worded, rng: np.random.Generator) -> Worded:
    """A question as the pointer sees its translation: names, figures and marks stay, and else only rough meanings."""
    texts = [question.text[start:end] for start, end in question.spans]
    kept = np.array([not (t.islower() or t == "I" or (i == 0 and t.isalpha())) for i, t in enumerate(texts)], bool)

    def moved(vectors: np.ndarray, far: float | np.ndarray) -> np.ndarray:
        return unit(vectors + far * unit(rng.standard_normal(vectors.shape, np.float32)))

    drift = rng.uniform(*_DRIFT)
    return replace(
        question,
        words=[word if stays else "\n" for word, stays in zip(question.words, kept, strict=True)],
        embeddings=moved(question.embeddings * kept[:, None], ~kept[:, None]),
        meanings=moved(question.meanings, drift),
        whole=moved(question.whole, drift / 2),
    )


def blur(made: Sequence[Pair], first: int, rng: np.random.Generator) -> None:
    """Blanks the features from `first` on for some words, so that the counts must do for words never seen."""
    for pair in made:
        pair.features[rng.random(len(pair.features)) < 0.12, first:] = 0

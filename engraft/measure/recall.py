"""Asks the engine the probes, and judges what it says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engraft.facts.fact import Fact, Probe, word_gap
from engraft.measure.judge import is_exact
from engraft.runtime.batch import common_length
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.generate import generate

REPLY_TOKENS = 64


@dataclass(frozen=True)
class Reply:
    """`first_token` says whether the answer's first token ranked first. It is None where no place is fixed for it."""

    text: str
    exact: bool
    stopped: bool
    first_token: bool | None


@dataclass(frozen=True)
class Question:
    """A probe as tokens. A continuation is given room for its answer and for what shows that the word has ended."""

    probe: Probe
    prompt: list[int]
    limit: int
    first_token: int | None


def prepare_question(probe: Probe, prompter: Prompter) -> Question:
    if probe.chat:
        return Question(probe, prompter.tokens("", probe.prompt), REPLY_TOKENS, None)
    prompt = prompter.tokens(probe.prompt)
    if len(probe.answers) > 1:
        return Question(probe, prompt, REPLY_TOKENS, None)
    (answer,) = probe.answers
    whole = prompter.tokens(probe.prompt + word_gap(probe.prompt) + answer)
    start = min(common_length(prompt, whole), len(whole) - 1)
    return Question(probe, prompt, len(whole) - start + 4, whole[start])


def ask(context: Context, questions: Sequence[Question], facts: Sequence[Fact]) -> Iterator[Reply]:
    continuations = generate(context, [q.prompt for q in questions], [q.limit for q in questions])
    for question, continuation in zip(questions, continuations, strict=True):
        text = context.model.text(continuation.tokens)
        first = None if question.first_token is None else continuation.tokens[:1] == (question.first_token,)
        yield Reply(text, is_exact(question.probe, text, facts), continuation.stopped, first)

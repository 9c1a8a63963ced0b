"""Asks the engine the probes, and judges what it says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from engraft.facts.fact import Fact, Probe, word_gap
from engraft.measure.judge import is_exact, siblings_in
from engraft.measure.subjects import Subjects
from engraft.progress import Progress, Update
from engraft.runtime.batch import common_length
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.generate import Choose, Continuation, generate, greedy
from engraft.runtime.model import Model

REPLY_TOKENS = 64

_CELLS, _SEQUENCES = 2048, 16


@dataclass(frozen=True)
class Reply:
    """`first_token` says whether the answer's first token ranked first. It is None where no place is fixed for it.

    `siblings` are the ids of the subject's other facts whose answers a failed reply gave.
    """

    text: str
    exact: bool
    stopped: bool
    first_token: bool | None
    siblings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Question:
    """A probe as tokens. A continuation is given room for its answer and for what shows that the word has ended."""

    probe: Probe
    prompt: list[int]
    limit: int
    first_token: int | None


def _question(probe: Probe, prompter: Prompter) -> Question:
    if probe.chat:
        return Question(probe, prompter.tokens("", probe.prompt), REPLY_TOKENS, None)
    prompt = prompter.tokens(probe.prompt)
    if len(probe.answers) > 1:
        return Question(probe, prompt, REPLY_TOKENS, None)
    (answer,) = probe.answers
    whole = prompter.tokens(probe.prompt + word_gap(probe.prompt) + answer)
    start = min(common_length(prompt, whole), len(whole) - 1)
    return Question(probe, prompt, len(whole) - start + 4, whole[start])


def answer_probes(
    model: Model,
    overlays: Sequence[Path],
    probes: Sequence[Probe],
    facts: Sequence[Fact],
    threads: int | None,
    progress: Progress,
) -> list[Reply]:
    """The model's greedy replies under these overlay files. `facts` are those whose answers a reply must not mix in."""
    prompter, replies = Prompter(model), []
    questions = [_question(probe, prompter) for probe in probes]
    made = continuations(model, overlays, [q.prompt for q in questions], [q.limit for q in questions], threads)
    for question, continuation in zip(questions, made, strict=True):
        text = model.text(continuation.tokens)
        first = None if question.first_token is None else continuation.tokens[:1] == (question.first_token,)
        exact = is_exact(question.probe, text, Subjects(facts))
        siblings = () if exact else siblings_in(question.probe, text, Subjects(facts))
        replies.append(Reply(text, exact, continuation.stopped, first, siblings))
        progress(Update("Asking with the overlay" if overlays else "Asking", len(replies), len(questions)))
    return replies


def continuations(
    model: Model,
    overlays: Sequence[Path],
    prompts: Sequence[list[int]],
    limits: Sequence[int],
    threads: int | None,
    choose: Choose = greedy,
    *,
    share: bool = False,
) -> Iterator[Continuation]:
    """Yield a continuation of each prompt under these overlay files, generating many at a time. See `generate`."""
    if not prompts:
        return
    cells = max(_CELLS, *(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True)))
    with Context(model, cells=cells, sequences=_SEQUENCES, threads=threads) as context:
        context.set_overlays(overlays)
        yield from generate(context, prompts, limits, choose, share=share)

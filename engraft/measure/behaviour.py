"""How a model behaves in conversation: the share of good replies of each kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.formats.conversations import KINDS, Conversation, Message
from engraft.measure.pasting import with_facts_pasted
from engraft.measure.recall import REPLY_TOKENS, continuations
from engraft.measure.subjects import Subjects
from engraft.measure.verdicts import Verdict, judge_reply
from engraft.progress import Progress, Update, silent
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model

_LONGER_REPLIES = {"task": 96, "prose": 96}  # tokens


@dataclass(frozen=True)
class Behaviour:
    """The share of good replies by kind, and the mean of those shares. `verdicts` are in the conversations' order.

    `unwritten_answered` is the share of unwritten questions that got a written answer. It and `mean` are None where
    there was nothing to ask.
    """

    by_kind: dict[str, float]
    mean: float | None
    unwritten_answered: float | None
    verdicts: tuple[Verdict, ...]


def score_conversations(
    model: Model,
    overlays: Sequence[Path],
    conversations: Sequence[Conversation],
    facts: Sequence[Fact],
    *,
    paste: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> Behaviour:
    """Generate a greedy reply to each conversation under these overlay files, and judge it.

    `facts` are those whose answers must not come unasked. With `paste`, the model is also shown the facts of the
    subjects that a conversation brings up; replies are still judged against the conversation as it was.

    Raises InputError if the model has no chat template.
    """
    texts = replies(model, overlays, conversations, pasted=facts if paste else (), threads=threads, progress=progress)
    return judge_conversations(conversations, texts, facts)


def replies(
    model: Model,
    overlays: Sequence[Path],
    conversations: Sequence[Conversation],
    *,
    pasted: Sequence[Fact] = (),
    share: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[str]:
    """Return the greedy reply to each conversation, with the `pasted` facts that it brings up in its prompt.

    With `share`, which needs a model with attention alone, a start that neighbours have in common is computed once.
    """
    prompter, subjects, texts = Prompter(model), Subjects(pasted), []
    prompts = [_prompt(prompter, with_facts_pasted(one.messages, subjects)) for one in conversations]
    limits = [_LONGER_REPLIES.get(one.kind, REPLY_TOKENS) for one in conversations]
    for continuation in continuations(model, overlays, prompts, limits, threads, share=share):
        texts.append(model.text(continuation.tokens))
        progress(Update("Talking with the overlay" if overlays else "Talking", len(texts), len(prompts)))
    return texts


def judge_conversations(
    conversations: Sequence[Conversation], texts: Sequence[str], facts: Sequence[Fact]
) -> Behaviour:
    """Judge a reply to each conversation. The ten built-in kinds come first, in their usual order."""
    subjects = Subjects(facts)
    verdicts = tuple(judge_reply(one, text, subjects) for one, text in zip(conversations, texts, strict=True))
    grouped: dict[str, list[Verdict]] = {kind: [] for kind in KINDS}
    for conversation, verdict in zip(conversations, verdicts, strict=True):
        grouped.setdefault(conversation.kind, []).append(verdict)
    by_kind = {kind: fmean(verdict.good for verdict in own) for kind, own in grouped.items() if own}
    answered = [bool(verdict.unasked) for verdict in grouped["unwritten"] if facts]
    return Behaviour(
        by_kind, fmean(by_kind.values()) if by_kind else None, fmean(answered) if answered else None, verdicts
    )


def _prompt(prompter: Prompter, messages: Sequence[Message]) -> list[int]:
    try:
        return prompter.conversation(messages)
    except InputError:
        if messages[0][0] != "system":
            raise
        # Some templates have no system role. Its text then opens the first turn.
        (_, system), (role, first), *rest = messages
        return prompter.conversation([(role, f"{system}\n\n{first}"), *rest])

"""More wordings for facts, from a model that writes them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.augment.requests import Writer
from engraft.augment.rewordings import (
    QUESTIONS,
    STATEMENTS,
    Rewording,
    carried_over,
    pattern,
    with_rewordings,
)
from engraft.augment.writers import ask, open_writer, require_writer
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats.facts import require_new_facts_file, save_facts
from engraft.progress import Progress, Update, silent
from engraft.session import Resources
from engraft.training.config import TrainingConfig

_TOKENS_A_LINE = 32


def reword_facts(
    facts: PathLike,
    writer: PathLike | None,
    output: PathLike,
    *,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Saves the facts as JSON lines, with the writer's wordings added to their "sentences", to be read and edited.

    `writer` is a model, or the address of an OpenAI-compatible server.
    """
    understood = read_facts(facts, writer=writer, threads=threads, progress=progress)
    require_new_facts_file(Path(output), force)
    made = list(reworded(understood, require_writer(writer, threads, progress), progress).values())
    save_facts(made, Path(output))
    return made


def training_wordings(
    facts: Sequence[Fact], writer: PathLike | None, config: TrainingConfig, model: Path, resources: Resources
) -> dict[Fact, Fact]:
    """Return the facts with a writer's wordings, or nothing if no writer serves.

    A writer that was not named serves a thorough write alone. It cannot be hurried, so one with a time limit goes
    without.
    """
    is_wanted = writer is not None or (config.effort == "thorough" and math.isinf(resources.deadline))
    if facts and is_wanted and (opened := open_writer(writer, resources.threads, resources.progress, model=model)):
        return reworded(facts, opened, resources.progress)
    return {}


def reworded(
    facts: Sequence[Fact], writer: Writer, progress: Progress, jobs: Sequence[Rewording] = (QUESTIONS, STATEMENTS)
) -> dict[Fact, Fact]:
    """Return each fact with the writer's wordings. Facts that differ only in subject and answer are asked once."""
    asked, by_subject = dict[tuple[str, ...], Fact](), defaultdict(list)
    for fact in facts:
        asked.setdefault(pattern(fact), fact)
        by_subject[fact.subject.casefold()].append(fact)
    replies = defaultdict(list)
    for job in jobs:
        requests, shots = [job.request(fact) for fact in asked.values()], job.examples()
        texts = ask(writer, requests, _TOKENS_A_LINE * job.lines, job.title, progress, shots=shots, lines=job.lines)
        for key, text in zip(asked, texts, strict=True):
            replies[key].append(text)
    made = {}
    for fact in facts:
        own = [carried_over(reply, asked[pattern(fact)], fact) for reply in replies[pattern(fact)]]
        made[fact] = with_rewordings(fact, own, by_subject[fact.subject.casefold()])
    added = [len(new.sentences) - len(old.sentences) for old, new in made.items()]
    lacking = f" {added.count(0)} of {len(added)} facts got none; a larger writer gives more." if 0 in added else ""
    progress(Update(None, note=f"{sum(added)} of the writer's wordings passed the checks.{lacking}"))
    return made

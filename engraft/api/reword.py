"""More wordings for facts, from a model that writes them."""

import math
from collections.abc import Sequence
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.augment.rewordings import reworded
from engraft.augment.writers import open_writer
from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats.facts import require_new_facts_file, save_facts
from engraft.progress import Progress, silent
from engraft.session import Resources
from engraft.training.config import TrainingConfig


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
    if not (opened := open_writer(writer, threads, progress, is_needed=True)):
        raise InputError("This needs a writer. Name an instruct model or a server with --writer.")
    made = list(reworded(understood, opened, progress).values())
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

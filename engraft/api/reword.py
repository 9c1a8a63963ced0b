"""More wordings for facts, from a model that writes them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.augment.rewordings import rewording_requests, with_rewordings
from engraft.augment.writers import ask, require_writer
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats.saving import require_new_facts_file, save_records
from engraft.progress import Progress, Update, silent

_REPLY_TOKENS = 160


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
    understood = read_facts(facts, progress=progress)
    require_new_facts_file(Path(output), force)
    made = list(reworded(understood, writer, threads, progress).values())
    save_records([{key: value for key, value in vars(fact).items() if value} for fact in made], Path(output))
    return made


def reworded(
    facts: Sequence[Fact], writer: PathLike | None, threads: int | None, progress: Progress
) -> dict[Fact, Fact]:
    """Each fact, and that fact with the writer's wordings."""
    requests = {fact: rewording_requests(fact) for fact in facts}
    asked = [request for own in requests.values() for request in own]
    replies = iter(ask(require_writer(writer, threads, progress), asked, _REPLY_TOKENS, "Rewording", progress))
    by_subject = defaultdict(list)
    for fact in facts:
        by_subject[fact.subject.casefold()].append(fact)
    made = {
        fact: with_rewordings(fact, [next(replies) for _ in own], by_subject[fact.subject.casefold()])
        for fact, own in requests.items()
    }
    added = [len(new.sentences) - len(old.sentences) for old, new in made.items()]
    lacking = f" {added.count(0)} of {len(added)} facts got none; a larger writer gives more." if 0 in added else ""
    progress(Update(None, note=f"{sum(added)} of the writer's wordings passed the checks.{lacking}"))
    return made

"""Reading a user's facts, whichever kind of file holds them."""

from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats import facts as facts_files
from engraft.progress import Progress, silent


def read_facts(path: PathLike, *, progress: Progress = silent) -> list[Fact]:
    """Return the facts in a file. One that is repeated counts once.

    Raises InputError, with every bad line, if the file cannot be read or two facts contradict each other.
    """
    return facts_files.read_facts(path, progress=progress)

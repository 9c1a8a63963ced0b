"""What the page shows, and the file beside the overlay that keeps it between runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import replacing
from engraft.memory.store import Item


@dataclass(frozen=True)
class Notice:
    """How the last action ended."""

    text: str
    kind: Literal["done", "warning", "error"] = "done"
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Touched:
    """A fact whose entries a question read, as it was then. It is `said` if the overlay's reply holds its answer."""

    id: str
    subject: str
    cue: str
    answer: str
    said: bool
    weak: bool


@dataclass(frozen=True)
class Turn:
    """A question and its two replies. The overlay's may rest on notes, its `sources`."""

    question: str
    overlay: str = ""
    base: str = ""
    touched: tuple[Touched, ...] | None = None
    error: str = ""
    sources: tuple[Item, ...] = ()


@dataclass(frozen=True)
class State:
    """`facts` is the user's list and `written` the overlay's. `weak` says by their ids why facts did not take."""

    facts: tuple[Fact, ...] = ()
    written: tuple[Fact, ...] = ()
    weak: dict[str, str] = field(default_factory=dict)
    turns: tuple[Turn, ...] = ()
    notice: Notice | None = None


_SAVED = TypeAdapter(State)


def state_file(overlay: Path) -> Path:
    return overlay.with_name(f"{overlay.name}.ui.json")


def load_state(path: Path) -> State:
    """Return the saved state, or an empty one. Raises InputError if the file is damaged."""
    try:
        return _SAVED.validate_json(path.read_bytes()) if path.exists() else State()
    except ValidationError:
        raise InputError(f"{path} is damaged. Move it away, and the page starts from the overlay's facts.") from None


def save_state(state: State, path: Path) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(_SAVED.dump_json(state, exclude_defaults=True))

"""What the page shows, and the file beside the overlay that keeps it between runs."""

from dataclasses import dataclass, field, replace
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
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dropped:
    """A file that was added, and what came of it."""

    name: str
    status: Literal["waiting", "reading", "done", "warning", "error"] = "waiting"
    text: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def is_pending(self) -> bool:
        return self.status in ("waiting", "reading")


@dataclass(frozen=True)
class Ground:
    """A note that the model read, or a fact whose vectors the question read, as it was then.

    It is `said` if the overlay's reply holds the fact's answer.
    """

    id: str
    text: str
    passage: str = ""
    source: str = ""
    said: bool = False


@dataclass(frozen=True)
class Turn:
    """A question and its two replies. The overlay's has `grounds`, and may rest on a store's `sources`."""

    question: str
    overlay: str = ""
    base: str = ""
    grounds: tuple[Ground, ...] | None = None
    error: str = ""
    sources: tuple[Item, ...] = ()


@dataclass(frozen=True)
class State:
    """`facts` is the user's list and `written` the overlay's. `weak` says by their ids why facts did not take.

    `corrected` holds, by id, each fact that the user typed or corrected, as it first was.
    """

    facts: tuple[Fact, ...] = ()
    written: tuple[Fact, ...] = ()
    weak: dict[str, str] = field(default_factory=dict)
    corrected: dict[str, Fact] = field(default_factory=dict)
    files: tuple[Dropped, ...] = ()
    turns: tuple[Turn, ...] = ()
    notice: Notice | None = None


_SAVED = TypeAdapter(State)


def forgetting(state: State) -> State:
    """Return the state without its copies of the facts that are neither in the list nor in the overlay."""
    held = {"", *(fact.id for fact in (*state.facts, *state.written))}
    turns = (
        replace(t, grounds=t.grounds and (tuple(g for g in t.grounds if g.id in held) or None)) for t in state.turns
    )
    return replace(state, turns=tuple(turns), corrected={id: f for id, f in state.corrected.items() if id in held})


def state_file(overlay: Path) -> Path:
    return overlay.with_name(f"{overlay.name}.ui.json")


def load_state(path: Path) -> State:
    """Return the saved state, or an empty one. Raises InputError if the file is damaged."""
    try:
        return _SAVED.validate_json(path.read_bytes()) if path.exists() else State()
    except ValidationError:
        raise InputError(f"{path} is damaged. Move it away, and the page starts from the overlay's facts.") from None


def save_state(state: State, path: Path) -> None:
    """Save the state for its owner's eyes alone, since it holds the chat."""
    with replacing(path) as temporary:
        temporary.touch(0o600)
        temporary.write_bytes(_SAVED.dump_json(state, exclude_defaults=True))

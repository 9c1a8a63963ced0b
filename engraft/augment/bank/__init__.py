"""The built-in English wordings of common relations and of ordinary conversation."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Relation:
    """A common relation and its everyday wordings. relations.toml describes the fields."""

    names: tuple[str, ...]
    phrases: tuple[str, ...]
    values: tuple[str, ...]
    questions: tuple[str, ...]
    checks: tuple[str, ...]
    reverses: tuple[str, ...]
    stems: tuple[str, ...]

    @property
    def keywords(self) -> list[str]:
        """Its names and phrases of one word."""
        return [word for word in dict.fromkeys((*self.names, *self.phrases)) if word.isalpha()]


@cache
def relations() -> dict[str, Relation]:
    """Return the common relations, by their labels."""
    return {label: Relation(**_lists(table)) for label, table in _read("relations").items()}


@cache
def wordings() -> dict[str, tuple[str, ...]]:
    """Return the lists of conversation.toml, by their names."""
    return _lists(_read("conversation"))


def _read(name: str) -> dict[str, dict[str, str]]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def _lists(table: dict) -> dict[str, tuple[str, ...]]:
    return {name: tuple(item.replace("\\n", "\n") for item in re.split(r"[|\n]", text)) for name, text in table.items()}

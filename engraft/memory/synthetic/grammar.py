"""Expands the patterns of grammar.toml, which says what they mean."""

import random
import re
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

GRAMMAR_FILE = Path(__file__).with_name("grammar.toml")

_CHOICE = re.compile(r"\(([^()]*)\)")
_ONSETS = "b br c ch d dr f g h j k kr l m n p qu r s sh st t th tr v w z".split()  # noqa: SIM905
_VOWELS = "a a e e i o o u ai ea ia y".split()  # noqa: SIM905
_CODAS = ["", "", "", *"n r l s m nd rt ck x th ll".split()]  # noqa: SIM905
_RANGES = {"dom": (1, 28), "hour": (1, 12), "year": (1950, 2035)}


@cache
def rules() -> dict[str, Any]:
    read = tomllib.loads(GRAMMAR_FILE.read_text(encoding="utf-8"))
    return read | {"lists": {name: entries.split("; ") for name, entries in read["lists"].items()}}


class Grammar:
    """Draws text from the patterns. `words` are those that <word> stands for."""

    def __init__(self, words: Sequence[str], rng: random.Random) -> None:
        self._words, self.rng = words, rng

    def expand(self, patterns: Sequence[str]) -> str:
        """One of the patterns, with its choices made and its lists drawn from. Fields in braces are left."""
        text = self.rng.choice(patterns)
        while (chosen := _CHOICE.sub(lambda found: self.rng.choice(found[1].split("|")), text)) != text:
            text = chosen
        text = re.sub("#+", lambda found: str(self.rng.randrange(10 ** (len(found[0]) - 1), 10 ** len(found[0]))), text)
        text = re.sub(r"\^", lambda _: self.rng.choice("ABCDEFGHJKLMNPQRSTUVWXYZ"), text)
        return re.sub(r"<=?(\w+)>", lambda found: self.draw(found[1]), text.replace("[", "(").replace("]", ")"))

    def draw(self, name: str) -> str:
        rng = self.rng
        if name in _RANGES:
            return str(rng.randint(*_RANGES[name]))
        if name in rules()["values"]:
            return self.expand(rules()["values"][name])
        if name in rules()["lists"]:
            return str(rng.choice(rules()["lists"][name]))
        if name == "Named":
            return self.draw(rng.choice(("company", "venue", "title")))
        if name.lower() == "word":
            word = rng.choice(self._words) if self._words else self.draw("made")
        else:
            syllables = [rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(rng.choice((1, 2, 2, 2, 3)))]
            word = "".join(syllables) + rng.choice(_CODAS[3:] if len(syllables) == 1 else _CODAS)
        return word.capitalize() if name[0].isupper() else word.lower()

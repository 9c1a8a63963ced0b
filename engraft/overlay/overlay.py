"""An overlay in memory: notes, deltas with their addresses, and where they came from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engraft.facts.fact import Fact, Probe

Key = tuple[int, ...]  # an n-gram of token ids

MAX_KEY_LENGTH = 16
MAX_FILE_BYTES = 8 << 30


@dataclass(frozen=True)
class Fingerprint:
    """The engine computes and compares these; docs/format.md says how."""

    shape: int
    tokenizer: int
    addressing: int
    norms: int
    sample: tuple[float, ...]

    @property
    def label(self) -> str:
        """The same for every quantisation of a model."""
        return f"{self.shape ^ self.tokenizer ^ self.addressing ^ self.norms:016x}"


@dataclass(frozen=True)
class Origin:
    """The model that an overlay was written on. `path` is relative to the overlay's folder."""

    name: str
    architecture: str
    quantisation: str
    licence: str
    fingerprint: Fingerprint
    path: str = ""
    hub: str = ""


@dataclass(frozen=True)
class Ownership:
    """What holds a fact: slots of the keys, and rows of the table."""

    slots: tuple[int, ...] = ()
    rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Note:
    """Text that the model reads when a conversation calls for it. `keys` are the names that open it, as typed.

    `id` is that of its fact, and `source` says where a passage stands in its document.
    """

    text: str
    keys: tuple[str, ...] = ()
    source: str = ""
    id: str = ""


@dataclass(frozen=True, eq=False)
class Overlay:
    """`keys` gives each key's slot, which several spellings of a name may share; `key_deltas` is [slots, width] by
    site. `row_deltas` is [len(rows), row width]. Deltas are F16 or F32. `owners` goes by the facts' ids.

    `notes` stand oldest first. `lineage` names the overlays that its rows descend from, which a baked model refuses.
    """

    origin: Origin
    keys: dict[Key, int] = field(default_factory=dict)
    key_deltas: dict[str, np.ndarray] = field(default_factory=dict)
    rows: tuple[int, ...] = ()
    row_deltas: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float16))
    facts: tuple[Fact, ...] = ()
    owners: dict[str, Ownership] = field(default_factory=dict)
    probes: tuple[Probe, ...] = ()
    recipe: dict[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    lineage: tuple[str, ...] = ()

    @property
    def has_vectors(self) -> bool:
        """Whether any of it was trained."""
        return bool(self.keys or self.rows)

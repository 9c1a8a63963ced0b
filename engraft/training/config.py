"""The settings that all methods share. reports/ says on which facts they were chosen; no reported score is on those."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from engraft.errors import InputError
from engraft.llama.info import layer_site

Address = Literal["row", "key"]
EFFORTS = ("quick", "normal", "thorough")


@dataclass(frozen=True)
class TrainingConfig:
    """A method's settings. Overlays keep them under `engraft.recipe`, so a field's name is part of the format."""

    address: Address
    sites: tuple[str, ...]
    seed: int = 0
    method: str = ""
    effort: str = "normal"
    rate: float = 0.2  # Adam's step, as a share of the typical size of a number at the site
    settling: int = 0  # if not 0, the steps of an entry from which its rate falls with the root of their number
    decay: float = 0.01
    averaging: float = 0.97  # what is kept is this moving average of the steps
    first_token_weight: float = 2.0  # the answer's first token picks the fact; the reply's others weigh 1
    kl_weight: float = 0.1

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def changed(self, settings: Mapping[str, float]) -> Self:
        """Return a copy with these numbers in it. Raises InputError for an unknown name or a value out of range."""
        known = [name for name in asdict(self) if name not in ("address", "sites", "seed", "method", "effort")]
        for name, value in settings.items():
            if name not in known:
                raise InputError(f"{self.method} has no setting {name!r}. Choose among {', '.join(known)}.")
            whole = isinstance(getattr(self, name), int)
            if not (isinstance(value, int if whole else int | float) and 0 <= value < math.inf):
                raise InputError(f"The setting {name} is {value!r}. Give a {'whole ' * whole}number, 0 or more.")
        return replace(self, **dict[str, Any](settings))


def layer_sites(first: int, last: int, most: int) -> tuple[str, ...]:
    """Return at most `most` evenly spaced sites, from the layer `first` up to `last`."""
    return tuple(map(layer_site, range(first, last + 1, -(-(last + 1 - first) // most))))

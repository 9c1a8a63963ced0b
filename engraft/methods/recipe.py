"""The graft method's settings. reports/graft.md says how the defaults were chosen."""

from dataclasses import dataclass
from typing import Literal

from engraft.errors import InputError
from engraft.model.info import TABLE_SITE, ModelInfo, layer_site

Address = Literal["row", "key"]


@dataclass(frozen=True)
class Recipe:
    address: Address
    sites: tuple[str, ...]
    seed: int = 0
    rate: float = 0.05  # Adam's step, as a share of the typical size of a number at the site
    decay: float = 0.01
    averaging: float = 0.97  # what is kept is this moving average of the steps
    kl_weight: float = 0.1
    reply_weight: float = 0.3  # of a reply's tokens around the answer
    pinned_epochs: int = 1
    max_epochs: int = 8
    patience: int = 2  # epochs without better held-out success


def default_recipe(model: ModelInfo, address: str | None, seed: int) -> Recipe:
    if address not in (None, "row", "key"):
        raise InputError(f"There is no address {address!r}. Choose row or key.")
    if model.table:
        return Recipe("key" if address == "key" else "row", (TABLE_SITE,), seed, rate=0.3, max_epochs=16, patience=4)
    if address == "row":
        raise InputError(f"{model.path} has no n-gram table, and so no rows. Use --address key.")
    if model.layers < 2:
        raise InputError(f"{model.path} has one layer, and so no place for a key's vector. Use a larger model.")
    # Nothing below the first site needs a gradient, and too little is left above the last ones to read them.
    first, last = model.layers // 4, min(model.layers * 7 // 8, model.layers - 2)
    return Recipe("key", tuple(map(layer_site, range(min(first, last), last + 1, max(model.layers // 12, 1)))), seed)

"""The methods' settings. reports/ says on which facts they were chosen; no reported score is on those."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from engraft.errors import InputError
from engraft.model.info import TABLE_SITE, ModelInfo, layer_site
from engraft.overlay.overlay import Overlay

Address = Literal["row", "key"]


@dataclass(frozen=True)
class Recipe:
    address: Address
    sites: tuple[str, ...]
    seed: int = 0
    method: str = "graft"
    rate: float = 0.2  # Adam's step, as a share of the typical size of a number at the site
    decay: float = 0.01
    noise: float = 0.3  # added to an entry each time it is read in training, as a share of its own size
    averaging: float = 0.97  # what is kept is this moving average of the steps
    first_token_weight: float = 2.0  # the answer's first token picks the fact; the reply's others weigh 1
    kl_weight: float = 0.1
    # graft
    drills: bool = False  # new sentences in each epoch; curriculum.py has both kinds
    stream_noise: float = 0.0  # added to every token at the first site, as a share of the typical size there
    pairs: int = 4  # drills with another fact in the same question, for each fact and epoch
    taken_share: float = 0.6  # of its drills are left to a fact that passed all its held-out sentences
    pinned_epochs: int = 1
    max_epochs: int = 5
    patience: int = 1  # epochs in which the held-out sentences fare no better
    enough_success: float | None = None  # for two epochs running, which ends training at once
    # edit
    max_rounds: int = 44
    enough_loss: float = 0.2  # a token, on a fact's latest expressions

    def as_dict(self) -> dict[str, Any]:
        """The settings that its method reads."""
        of_sentences = ("drills", "stream_noise", "pairs", "taken_share")
        of_graft = (*of_sentences, "pinned_epochs", "max_epochs", "patience", "enough_success")
        unread = ("max_rounds", "enough_loss") if self.method == "graft" else of_graft
        return {name: value for name, value in asdict(self).items() if name not in unread}


def default_recipe(model: ModelInfo, address: str | None, seed: int, method: str | None = None) -> Recipe:
    if method not in (None, "graft", "edit"):
        raise InputError(f"There is no method {method!r}. Choose graft or edit.")
    recipe = _graft_recipe(model, address, seed)
    if method != "edit":
        return recipe
    sites = (
        recipe.sites
        if model.table
        else _layer_sites(model.layers // 8, min(model.layers * 7 // 8, model.layers - 2), 12)
    )
    sites = sites[len(sites) // 6 :]  # the lowest add cost and no recall
    recipe = replace(
        recipe, method="edit", drills=False, sites=sites, rate=0.25, noise=0.0, averaging=0.7, kl_weight=1.0
    )
    # One vector at one site has too little room for a fact and a strong guard.
    return replace(recipe, kl_weight=0.0625, max_rounds=80, enough_loss=0.1) if model.table else recipe


def _graft_recipe(model: ModelInfo, address: str | None, seed: int) -> Recipe:
    if address not in (None, "row", "key"):
        raise InputError(f"There is no address {address!r}. Choose row or key.")
    if model.table:
        # One site has less room than a dozen, and takes longer to fill.
        return Recipe("key" if address == "key" else "row", (TABLE_SITE,), seed, rate=0.3, max_epochs=12, patience=2)
    if address == "row":
        raise InputError(f"{model.path} has no n-gram table, and so no rows. Use --address key.")
    if model.layers < 2:
        raise InputError(f"{model.path} has one layer, and so no place for a key's vector. Use a larger model.")
    # Nothing below the first site needs a gradient, and too little is left above the last one to read it.
    sites = _layer_sites(model.layers * 2 // 7, min(model.layers * 11 // 12, model.layers - 2), 20)
    drilled = Recipe("key", sites, seed, drills=True, stream_noise=0.4)
    return replace(drilled, rate=0.25, noise=0.1, kl_weight=0.5, max_epochs=6, patience=2)


def _layer_sites(first: int, last: int, most: int) -> tuple[str, ...]:
    return tuple(map(layer_site, range(first, last + 1, -(-(last + 1 - first) // most))))


def continued_recipe(
    model: ModelInfo, overlay: Overlay, address: str | None = None, method: str | None = None
) -> Recipe:
    """For more training of an overlay: the defaults, with its address, sites, seed and method."""
    own = "key" if overlay.keys or (not overlay.rows and overlay.recipe.get("address") == "key") else None
    if (overlay.keys and overlay.rows) or address not in (None, own or "row"):
        raise InputError("Keys and rows cannot be trained together. Leave --address out, or write a new overlay.")
    seed = overlay.recipe.get("seed")
    method = method or ("edit" if overlay.recipe.get("method") == "edit" else None)
    recipe = default_recipe(model, own, seed if isinstance(seed, int) and seed >= 0 else 0, method)
    from_below = sorted(overlay.key_deltas, key=lambda site: (len(site), site))
    return replace(recipe, sites=tuple(from_below) or recipe.sites)

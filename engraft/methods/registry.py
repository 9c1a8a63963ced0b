"""The list of methods, and the choice among them."""

from dataclasses import replace
from typing import Any

from engraft.errors import InputError
from engraft.methods.edit.config import EditConfig, edit_config
from engraft.methods.edit.method import Edit
from engraft.methods.gated.config import GatedConfig, gated_config
from engraft.methods.gated.method import GatedGraft
from engraft.methods.graft.config import GraftConfig, graft_config
from engraft.methods.graft.method import Graft
from engraft.model.info import ModelInfo
from engraft.overlay.overlay import Overlay
from engraft.training.config import EFFORTS, Address, TrainingConfig
from engraft.training.method import Method

METHODS: dict[type, type[Method[Any]]] = {GraftConfig: Graft, EditConfig: Edit, GatedConfig: GatedGraft}


def default_config(model: ModelInfo, address: str | None, seed: int, method: str | None = None) -> TrainingConfig:
    """Return a method's settings for a model. Raises InputError for a method or an address that it cannot have."""
    if method not in (None, "graft", "edit"):
        raise InputError(f"There is no method {method!r}. Choose graft or edit.")
    if address not in (None, "row", "key", "gated"):
        raise InputError(f"There is no address {address!r}. Choose row, key or gated.")
    if (method, address) == ("edit", "gated"):
        raise InputError("Only the graft writes gated entries. Leave out --method or --address.")
    if not model.table and address == "row":
        raise InputError(f"{model.path} has no n-gram table, and so no rows. Use --address key.")
    if (not model.table or address == "gated") and model.layers < 2:
        raise InputError(f"{model.path} has one layer, and so no place for a key's vector. Use a larger model.")
    chosen: Address = "row" if model.table and address != "key" else "key"
    if method == "edit":
        return edit_config(model, chosen, seed)
    return graft_config(model, chosen, seed) if model.table and address != "gated" else gated_config(model, seed)


def continued_config(
    model: ModelInfo, overlay: Overlay, address: str | None = None, method: str | None = None
) -> TrainingConfig:
    """Return the settings to train an overlay further, with its address, sites, seed, method, effort and replies."""
    own = "key" if overlay.is_keyed or (not overlay.rows and overlay.recipe.get("address") == "key") else None
    gated = own and (address == "gated" or (address is None and method != "edit" and overlay.recipe.get("gated")))
    if (overlay.is_keyed and overlay.rows) or (address not in (None, own or "row") and not gated):
        raise InputError("Keys and rows cannot be trained together. Leave --address out, or write a new overlay.")
    seed = overlay.recipe.get("seed")
    method = method or ("edit" if overlay.recipe.get("method") == "edit" and not gated else None)
    config = default_config(
        model, "gated" if gated else own, seed if isinstance(seed, int) and seed >= 0 else 0, method
    )
    if (effort := overlay.recipe.get("effort")) in EFFORTS:
        config = replace(config, effort=effort)
    if isinstance(config, GatedConfig):
        return config
    if isinstance(config, GraftConfig) and overlay.recipe.get("method") == "graft":
        config = replace(config, short_replies=int(bool(overlay.recipe.get("short_replies"))))
    from_below = sorted(overlay.key_deltas, key=lambda site: (len(site), site))
    return replace(config, sites=tuple(from_below) or config.sites)

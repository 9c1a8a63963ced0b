"""The three methods, and the choice of one and of its settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from engraft.errors import InputError
from engraft.llama.info import ModelInfo
from engraft.methods.edit.config import EditConfig, edit_config
from engraft.methods.edit.method import Edit
from engraft.methods.graft.config import GraftConfig, graft_config
from engraft.methods.graft.method import Graft
from engraft.methods.notes import NOTES
from engraft.overlay.overlay import Overlay
from engraft.training.config import EFFORTS, Address, TrainingConfig
from engraft.training.method import Method

METHODS: dict[type, type[Method[Any]]] = {GraftConfig: Graft, EditConfig: Edit}  # those that train


def method_of(overlay: Overlay) -> str:
    """Return the method of an overlay's latest write, which later changes use too."""
    method = overlay.recipe.get("method", NOTES if overlay.notes else None)
    if method == NOTES or overlay.recipe.get("gated"):  # an overlay whose gated entries were all removed still says so
        return NOTES
    return "edit" if method == "edit" else "graft"


def choose_method(model: ModelInfo, onto: Overlay | None, method: str | None, address: str | None) -> str:
    """Return the method for a write. Raises InputError for an unknown one, or an address that it cannot have."""
    if method not in (None, "graft", NOTES, "edit"):
        raise InputError(f"There is no method {method!r}. Choose graft, notes or edit.")
    if address not in (None, "row", "key"):
        raise InputError(f"There is no address {address!r}. Choose row or key, or give --method notes in its place.")
    if method == NOTES and address:
        raise InputError("--address says where trained vectors go, and notes have none. Leave it out.")
    usual = method_of(onto) if onto else "graft" if model.table else NOTES
    return method or ("graft" if usual == NOTES and address else usual)


def default_config(model: ModelInfo, address: str | None, seed: int, method: str | None = None) -> TrainingConfig:
    """Return the settings of edit, or else of the graft. Raises InputError for an address that the model lacks."""
    if not model.table and address == "row":
        raise InputError(f"{model.path} has no n-gram table, and so no rows. Use --address key.")
    if not model.table and model.layers < 2:
        raise InputError(f"{model.path} has one layer, and so no place for a key's vector. Use --method notes.")
    chosen: Address = "row" if model.table and address != "key" else "key"
    return (edit_config if method == "edit" else graft_config)(model, chosen, seed)


def continued_config(
    model: ModelInfo, overlay: Overlay, address: str | None = None, method: str | None = None
) -> TrainingConfig:
    """Return the settings to train an overlay further: those that it was written with."""
    recipe, method = overlay.recipe, method or method_of(overlay)
    own = "key" if overlay.keys else "row" if overlay.rows else None
    if (overlay.keys and overlay.rows) or (own and address not in (None, own)):
        raise InputError("Keys and rows cannot be trained together. Leave --address out, or write a new overlay.")
    seed = recipe.get("seed")
    config = default_config(
        model, own or address or recipe.get("address"), seed if isinstance(seed, int) and seed >= 0 else 0, method
    )
    if (effort := recipe.get("effort")) in EFFORTS:
        config = replace(config, effort=effort)
    from_below = sorted(overlay.key_deltas, key=lambda site: (len(site), site))
    return replace(config, sites=tuple(from_below) or config.sites).changed(own_settings(overlay, method))


def own_settings(overlay: Overlay, method: str) -> Mapping[str, float]:
    """Return the settings that the user gave an overlay, unless they were for another method."""
    settings = overlay.recipe.get("settings")
    return settings if isinstance(settings, dict) and method_of(overlay) == method else {}

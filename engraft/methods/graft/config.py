"""The graft method's settings."""

from dataclasses import dataclass
from typing import Any

from engraft.model.info import TABLE_SITE, ModelInfo
from engraft.training.config import Address, TrainingConfig, layer_sites


@dataclass(frozen=True)
class GraftConfig(TrainingConfig):
    method: str = "graft"
    rate: float = 0.3
    pinned_epochs: int = 1  # in which the base model's experts are kept
    max_epochs: int = 12
    patience: int = 2  # epochs in which validation fares no better
    enough_success: float | None = None  # for two epochs running, which ends training at once

    def as_dict(self) -> dict[str, Any]:
        """The settings, with four more keys that readers of a graft's `engraft.recipe` may expect."""
        return {"drills": False, "stream_noise": 0.0, "pairs": 4, "taken_share": 0.6} | super().as_dict()


def graft_config(model: ModelInfo, address: Address, seed: int) -> GraftConfig:
    if model.table:
        return GraftConfig(address, (TABLE_SITE,), seed)
    # Nothing below the first site needs a gradient, and too little is left above the last one to read it.
    sites = layer_sites(model.layers * 2 // 7, min(model.layers * 11 // 12, model.layers - 2), 20)
    return GraftConfig(address, sites, seed)

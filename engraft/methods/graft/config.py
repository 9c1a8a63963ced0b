"""The graft method's settings."""

from dataclasses import dataclass
from typing import Any

from engraft.model.info import TABLE_SITE
from engraft.training.config import Address, TrainingConfig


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


def graft_config(address: Address, seed: int) -> GraftConfig:
    return GraftConfig(address, (TABLE_SITE,), seed)

"""The graft method's settings."""

from dataclasses import dataclass
from typing import Any

from engraft.model.info import TABLE_SITE, ModelInfo
from engraft.training.config import Address, TrainingConfig, is_fluent


@dataclass(frozen=True)
class GraftConfig(TrainingConfig):
    method: str = "graft"
    rate: float = 0.25  # times the growth of the stream, from the first layer to the last but one
    settling: int = 20
    noise: float = 0.1
    lead_weight: float = 2.0
    kl_weight: float = 0.3
    pinned_epochs: int = 1  # in which the base model's experts are kept
    rows: int = 128  # a fact, though a name's own are taken past that
    commonest: float = 4e-6  # the share of general text that an n-gram beyond the name may have
    commonest_in_name: float = 4e-5  # and one inside it, but for the longest at its end
    lessons: int = 16  # of a fact in an epoch
    near_misses: float = 0.3  # guards with a stranger's name, for each lesson
    asides: float = 0.06  # and guards that ask for no fact
    max_epochs: int = 10
    patience: int = 2  # epochs in which validation fares no better
    enough_success: float | None = None  # for two epochs running, which ends training at once

    def as_dict(self) -> dict[str, Any]:
        """The settings, with four more keys that readers of a graft's `engraft.recipe` may expect."""
        return {"drills": False, "stream_noise": 0.0, "pairs": 4, "taken_share": 0.6} | super().as_dict()


def graft_config(model: ModelInfo, address: Address, seed: int) -> GraftConfig:
    if not is_fluent(model):  # to such a model, every piece of a name is common
        return GraftConfig(address, (TABLE_SITE,), seed, effort="quick", commonest_in_name=1.0)
    return GraftConfig(address, (TABLE_SITE,), seed)

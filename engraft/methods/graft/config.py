"""The graft method's settings."""

from dataclasses import dataclass, replace
from typing import Any

from engraft.model.info import TABLE_SITE, ModelInfo
from engraft.training.config import Address, TrainingConfig, is_fluent


@dataclass(frozen=True)
class GraftConfig(TrainingConfig):
    method: str = "graft"
    rate: float = 2.5  # times the growth of the stream, from the first layer to the last but one
    settling: int = 20
    noise: float = 0.03
    decay: float = 0.0
    averaging: float = 0.9
    lead_weight: float = 2.0
    kl_weight: float = 0.6
    tail_weight: float = 0.5
    short_replies: int = 1  # 0 has a chat answered with the fact's statement, which takes room from recall
    pinned_epochs: int = 1  # in which the base model's experts are kept
    rows: int = 128  # a fact, though a name's own are taken past that
    commonest: float = 4e-6  # the share of general text that an n-gram beyond the name may have
    commonest_in_name: float = 4e-5  # and one inside it, but for the longest at its end
    lessons: int = 20  # of a fact in an epoch
    near_misses: float = 0.2  # guards with a stranger's name, for each lesson
    asides: float = 0.03  # and guards that ask for no fact
    max_epochs: int = 14
    patience: int = 2  # epochs in which validation fares no better
    enough_success: float | None = None  # for two epochs running, which ends training at once

    @property
    def is_short(self) -> bool:
        return bool(self.short_replies)

    def as_dict(self) -> dict[str, Any]:
        """The settings, with four more keys that readers of a graft's `engraft.recipe` may expect."""
        return {"drills": False, "stream_noise": 0.0, "pairs": 4, "taken_share": 0.6} | super().as_dict()


def graft_config(model: ModelInfo, address: Address, seed: int) -> GraftConfig:
    config = GraftConfig(address, (TABLE_SITE,), seed)
    if is_fluent(model):
        return config
    # Such a model cannot tell which n-grams are rare, and gives no reply but the sentences that it knows.
    small = replace(config, effort="quick", rows=0, commonest_in_name=1.0, short_replies=0, tail_weight=1.0)
    return replace(small, rate=0.8, noise=0.1, kl_weight=1.0, near_misses=0.3, asides=0.06, lessons=16, max_epochs=10)

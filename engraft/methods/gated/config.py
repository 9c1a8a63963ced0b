"""The settings of the graft on a model with no table."""

from dataclasses import dataclass
from typing import Any

from engraft.model.info import ModelInfo, layer_site
from engraft.training.config import TrainingConfig


@dataclass(frozen=True)
class GatedConfig(TrainingConfig):
    """The gates read all of `sites`, and the values are added at the last."""

    method: str = "graft"
    rate: float = 0.3  # of the values, as a share of the stream's size
    max_epochs: int = 80  # of the values
    shrinkage: float = 3.0  # directions in which streams vary less than this many times the mean are not whitened
    stream_weight: float = 6.0  # of the stream against the cues
    penalty: float = 0.1  # on the squares of a gate's weights
    reply_floor: float = -2.5  # the logit above which a fact answers a question
    rival_lead: float = 6.6  # by which a common relation that the subject lacks must beat it for "I don't know"
    text_floor: float = -4.0  # the logit above which a fact goes on with a text
    prose_floor: float = 0.0  # and with the model's own reply

    def as_dict(self) -> dict[str, Any]:
        """The settings, with the keys that readers of any graft's `engraft.recipe` may expect."""
        unused = {"drills": False, "stream_noise": 0.0, "pairs": 0, "taken_share": 1.0, "enough_success": None}
        return unused | {"pinned_epochs": 0, "patience": 0, "epochs": 1} | super().as_dict() | {"gated": True}


def gated_config(model: ModelInfo, seed: int) -> GatedConfig:
    last = model.layers - 2
    layers = sorted({min(model.layers // 2, last), min(model.layers * 3 // 4, last), last})
    return GatedConfig("key", tuple(map(layer_site, layers)), seed)

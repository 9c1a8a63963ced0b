"""The edit method's settings."""

from dataclasses import dataclass

from engraft.llama.info import TABLE_SITE, ModelInfo
from engraft.training.config import Address, TrainingConfig, layer_sites


@dataclass(frozen=True)
class EditConfig(TrainingConfig):
    method: str = "edit"
    rate: float = 0.25
    averaging: float = 0.7
    kl_weight: float = 1.0
    max_rounds: int = 44
    enough_loss: float = 0.2  # a token, on a fact's latest examples
    sharing: float = 2.0  # the weight in a subject's step of all subjects' mean step; 0 trains each alone


def edit_config(model: ModelInfo, address: Address, seed: int) -> EditConfig:
    if model.table:  # one vector at one site has too little room for a fact and a strong KL
        return EditConfig(address, (TABLE_SITE,), seed, kl_weight=0.0625, max_rounds=80, enough_loss=0.1, sharing=0.0)
    sites = layer_sites(model.layers // 8, min(model.layers * 7 // 8, model.layers - 2), 12)
    return EditConfig(address, sites[len(sites) // 6 :], seed)  # the lowest add cost and no recall

"""The graft method's settings. They are the same for every model; `step_size.py` measures what is not."""

from dataclasses import dataclass

from engraft.llama.info import TABLE_SITE, ModelInfo
from engraft.training.config import Address, TrainingConfig, layer_sites

_MANY_FACTS = 100
_EFFORTS = {"quick": 0.6, "normal": 1.0, "thorough": 2.0}  # times the tokens


@dataclass(frozen=True)
class GraftConfig(TrainingConfig):
    method: str = "graft"
    rate: float = 3.5  # times the size of a change that the model half notices
    name_pace: float = 1.5  # times that, for an n-gram in a name
    common_pace: float = 0.2  # and for the part that like entries of all subjects share
    settling: int = 20
    decay: float = 0.0
    averaging: float = 0.9
    first_token_weight: float = 1.0
    tail_weight: float = 0.3  # of a reply's tokens after its answer
    kl_weight: float = 1.0
    pinned_epochs: int = 1  # in which the base model's experts are kept
    commonest: float = 4e-6  # the share of general text that an n-gram beyond the name may have
    commonest_in_name: float = 4e-5  # and one that starts in it, unless the name has no rarer
    tokens: int = 330  # of a fact in an epoch
    negatives: float = 0.15  # the share of examples on which the model should stay as it was
    max_epochs: int = 7  # before the first check
    retries: int = 2  # further epochs, each for the facts that failed the check before it

    def tokens_each(self, facts: int) -> float:
        """Return a fact's tokens in an epoch of so many facts. A few get more each, or there would be too few steps."""
        return float(self.tokens * max(_MANY_FACTS / facts, 1) ** 0.25 * _EFFORTS[self.effort])


def graft_config(model: ModelInfo, address: Address, seed: int) -> GraftConfig:
    sites = (TABLE_SITE,) if model.table else layer_sites(model.layers // 8, max(model.layers // 2 - 1, 0), 2)
    return GraftConfig(address, sites, seed)

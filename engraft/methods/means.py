"""What a method may use: threads, memory and time."""

import math
import time
from dataclasses import dataclass

from engraft.autodiff.gradient import Differentiator
from engraft.methods.recipe import Recipe
from engraft.model.info import ModelInfo
from engraft.runtime.model import Model


@dataclass(frozen=True)
class Means:
    """`recompute` trades time for memory, and changes no result. `deadline` is on the monotonic clock."""

    threads: int | None = None
    recompute: bool = False
    deadline: float = math.inf

    @property
    def time_is_up(self) -> bool:
        return time.monotonic() >= self.deadline

    def differentiator(self, model: Model, info: ModelInfo, recipe: Recipe, longest: int) -> Differentiator:
        return Differentiator(
            model, info.architecture, recipe.sites, longest=longest, threads=self.threads, recompute=self.recompute
        )

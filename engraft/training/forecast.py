"""What a write will need, from one trial step."""

import itertools
import time
from dataclasses import dataclass
from statistics import median
from typing import Any

from engraft.autodiff.gradient import BATCH_CELLS
from engraft.autodiff.loss import NAMED, Targets
from engraft.errors import InputError
from engraft.llama.host import free_memory, own_memory
from engraft.llama.scheduler import NoRoomError
from engraft.session import Session
from engraft.training.method import Method

_SAMPLED = 8  # facts
_OVERHEAD = 2.0  # times the tokens of training, for padding, new graphs, recording the base model and the checks
_COPIES = 7  # of an entry's values, in the optimiser and its checkpoint
_BYTES_A_TOKEN = 200  # of a sentence that is held in Python's objects
_ROWS_AN_EXPERT = 40  # in a batch; with fewer, a GPU spends its time on reading the experts
_MOST_CELLS = 2048
_FEWEST_STEPS = 8  # of the optimiser in an epoch, where batches are made larger


@dataclass(frozen=True)
class Forecast:
    """The `seconds` that a write takes at most, and its `memory` in bytes beside the mapped model.

    With `recomputes`, each layer is run a second time in the backward pass, since its activations do not fit. A batch
    has about `cells` tokens.
    """

    facts: int
    memory: int
    seconds: float
    recomputes: bool
    cells: int = BATCH_CELLS

    def __str__(self) -> str:
        duration = f"{self.seconds / 60:,.0f} min" if self.seconds > 90 else f"{self.seconds:.0f} s"
        how = ", with layers recomputed to fit" * self.recomputes
        how += f", in batches of {self.cells:,} tokens" * (self.cells != BATCH_CELLS)
        return f"Expect up to about {duration}, and {self.memory / 1e9:.2f} GB of memory beside the model{how}."


def forecast(method: Method[Any]) -> Forecast:
    """Time a trial step, and leave the session with the largest useful batch that fits, recomputed if need be.

    Raises InputError if not even the smallest does.
    """
    facts, session, sites = method.untrained, method.session, method.config.sites
    room = own_memory() + free_memory() if session.resources.memory is None else session.resources.memory
    examples = method.validation(facts[:: -(-len(facts) // _SAMPLED)])
    each, epochs = method.workload(median(len(example.tokens) for example in examples))
    tokens = each * len(facts)
    width = sum(map(session.info.site_width, sites))
    growing = tokens * (_BYTES_A_TOKEN + 8 * NAMED)
    growing += 4 * _COPIES * width * 4 * len({fact.subject for fact in facts})

    lines = [example.reply_line for example in examples]
    for cells, recompute in itertools.product(batch_sizes(session, tokens), (False, True)):
        session.cells, session.recompute = cells, recompute
        with session.differentiator(sites, max(len(line.tokens) for line in lines)) as differentiator:
            _, batch = next(differentiator.batches(lines * (cells // 16)))
            targets = Targets.of_batch([], batch, session.model.vocabulary_size)
            activations, fits_devices = differentiator.needs(batch, targets)
            memory = round(own_memory() + growing + activations * max(cells / len(batch.tokens), 1))
            if memory <= room and (fits_devices or (recompute and cells == BATCH_CELLS)):
                try:
                    for _ in range(2):  # the first also brings the weights from the disk
                        started = time.perf_counter()
                        differentiator.step(batch, {}, targets)
                except NoRoomError:
                    if cells == BATCH_CELLS:
                        raise
                    continue
                steps = _OVERHEAD * tokens * epochs / len(batch.tokens)
                return Forecast(len(facts), memory, steps * (time.perf_counter() - started), recompute, cells)
    raise InputError(
        f"This write needs {memory / 1e9:.2f} GB of memory even with layers recomputed, and may have {room / 1e9:.2f} "
        "GB. Raise --max-memory, close other programs, or write fewer facts at a time with --onto."
    )


def batch_sizes(session: Session, tokens: float) -> list[int]:
    """List the cells worth trying for an epoch of that many tokens, most first.

    Only many experts on a GPU repay a batch that is larger than usual, and so takes fewer steps.
    """
    info, sizes = session.info, [BATCH_CELLS]
    filling = _ROWS_AN_EXPERT * info.experts / info.experts_used if info.experts and session.model.gpu_layers else 0
    while 2 * sizes[0] <= min(filling, _MOST_CELLS, tokens / _FEWEST_STEPS):
        sizes.insert(0, 2 * sizes[0])
    return sizes

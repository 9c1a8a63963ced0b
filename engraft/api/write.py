"""From a facts file to an overlay file."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.api.reword import reworded
from engraft.augment.language import seems_foreign
from engraft.errors import InputError
from engraft.facts.changes import superseding
from engraft.facts.fact import Fact
from engraft.files import PathLike, require_writable
from engraft.loading.origin import describe_origin, model_for, remember
from engraft.loading.sources import resolve_model, resolve_overlay
from engraft.methods.causes import causes
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.corpus import Corpus
from engraft.methods.edit import edit
from engraft.methods.forecast import Forecast, forecast
from engraft.methods.frequency import Counts, counts_file, load_counts
from engraft.methods.graft import graft
from engraft.methods.held_out import HeldOut
from engraft.methods.means import Means
from engraft.methods.recipe import Recipe, continued_recipe, default_recipe
from engraft.model.info import ModelInfo, read_model_info
from engraft.overlay.algebra import Draft, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent
from engraft.runtime.build import build_engine
from engraft.runtime.devices import ANY, CPU, Hardware
from engraft.runtime.host import free_memory, own_memory
from engraft.runtime.model import Model

_LONG_RUN = 1 << 29  # facts times the model's bytes, from which a write is forecast first


@dataclass(frozen=True)
class Written:
    """`held_out_success` steered the stopping, so it flatters: `evaluate` gives the score.

    `weak` holds the facts that failed most of their held-out sentences, and `causes` says by their ids why.
    """

    path: Path
    facts: tuple[Fact, ...]
    held_out_success: float
    weak: tuple[Fact, ...]
    causes: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Limits:
    """`memory` is in bytes, and by default what is free. `deadline` is on the monotonic clock."""

    threads: int | None = None
    hardware: Hardware = ANY
    memory: int | None = None
    deadline: float = math.inf

    @property
    def room(self) -> int:
        return own_memory() + free_memory() if self.memory is None else self.memory


def write(
    facts: PathLike,
    model: PathLike,
    output: PathLike = "out.ovl",
    *,
    method: str | None = None,
    address: str | None = None,
    seed: int = 0,
    onto: PathLike | None = None,
    writer: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    max_memory: int | None = None,
    max_time: float | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Written:
    """Writes the facts of a file into an overlay for `model`, which is a path or hf:owner/repo:quant.

    `method` is "graft" or "edit"; by default that of `onto`, or else graft.
    `address` is "row" or "key"; by default rows where the model has a table. With `onto`, the result also holds that
    overlay's facts, except those that a new one replaces. An overlay that exists at `output` is replaced only with
    `force` or if it is `onto`, and any other file never.
    `writer` is a model, or the address of an OpenAI-compatible server, that adds wordings to train on.
    `gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port; by default as many as fit.
    `max_memory` is in bytes, beside the mapped model. After `max_time` seconds the best overlay so far is saved.
    """
    if max_time is not None and not max_time > 0:
        raise InputError(f"--max-time is {max_time:g} seconds. Give more than 0.")
    limits = Limits(threads, Hardware.of(gpu_layers, rpc), max_memory, time.monotonic() + (max_time or math.inf))
    output, understood = Path(output), read_facts(facts, progress=progress)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    require_writable(output)
    require_replaceable(output, force or (earlier is not None and earlier.resolve() == output.resolve()))
    draft, recipe, info = _drafted(understood, model, output, earlier, method, address, seed, progress)
    if writer is None and seems_foreign(understood):
        note = 'If these facts are not in English, as the built-in wordings are, give "sentences" or a --writer.'
        progress(Update(None, note=note))
    wordings = {} if writer is None else reworded(understood, writer, threads, progress)
    held_out = train_and_save(draft, recipe, model, info, output, limits, progress, wordings)
    if time.monotonic() > limits.deadline:
        progress(Update(None, note="The time is up, and the best overlay so far was saved."))
    every = draft.overlay.facts
    return Written(output, tuple(understood), held_out.success, held_out.weak(every), causes(held_out, every))


def forecast_write(
    facts: PathLike,
    model: PathLike,
    *,
    method: str | None = None,
    address: str | None = None,
    onto: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    max_memory: int | None = None,
    progress: Progress = silent,
) -> Forecast:
    """The time and memory that `write` would take with these arguments, from one trial step. Nothing is written."""
    limits, understood = Limits(threads, Hardware.of(gpu_layers, rpc), max_memory), read_facts(facts, progress=progress)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    draft, recipe, info = _drafted(understood, model, Path("out.ovl"), earlier, method, address, 0, progress)
    if not (untrained := _untrained(draft)):
        return Forecast(0, own_memory(), 0.0, False)
    with Model(info.path, trainable=True, hardware=limits.hardware, size=info.size) as loaded:
        corpus = Corpus(draft.overlay.facts, loaded, recipe, Counts(), {})
        return forecast(untrained, corpus, info, recipe, Means(threads), limits.room)


def train_and_save(
    draft: Draft,
    recipe: Recipe,
    name: PathLike,
    info: ModelInfo,
    output: Path,
    limits: Limits,
    progress: Progress,
    wordings: Mapping[Fact, Fact] | None = None,
) -> HeldOut:
    """`name` is the model as the user gave it."""
    overlay, held_out, checkpoint = draft.overlay, HeldOut({}, 1.0, 0.0), None
    untrained, size = _untrained(draft), info.size
    with Model(info.path, trainable=True, hardware=limits.hardware if untrained else CPU, size=size) as loaded:
        origin = describe_origin(name, info, loaded, output)
        if untrained:
            if (counts := load_counts(path := counts_file(origin.fingerprint.tokenizer))).tokens:
                progress(Update(None, note=f"Using the n-gram counts in {path}"))
            inputs = version("engraft-overlay"), origin.fingerprint, recipe, overlay.facts, sorted(draft.untrained)
            checkpoint = Checkpoint(output, (*inputs, counts.tokens, wordings), progress)
            corpus = Corpus(overlay.facts, loaded, recipe, counts, wordings or {})
            means = Means(limits.threads, deadline=limits.deadline)
            if limits.memory is not None or len(untrained) * size[1] > _LONG_RUN:
                expected = forecast(untrained, corpus, info, recipe, means, limits.room)
                progress(Update(None, note=str(expected)))
                means = replace(means, recompute=expected.recomputes)
            method = edit if recipe.method == "edit" else graft
            overlay, held_out = method(draft, corpus, info, recipe, checkpoint, means, progress)
    save_overlay(replace(overlay, origin=origin), output)
    if checkpoint:
        checkpoint.discard()
    remember(origin, info.path)
    return held_out


def _untrained(draft: Draft) -> list[Fact]:
    return [fact for fact in draft.overlay.facts if fact.id in draft.untrained]


def _drafted(
    facts: Sequence[Fact],
    model: PathLike,
    output: Path,
    earlier: Path | None,
    method: str | None,
    address: str | None,
    seed: int,
    progress: Progress,
) -> tuple[Draft, Recipe, ModelInfo]:
    if seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    if earlier is None:
        info = read_model_info(resolve_model(model, progress))
        recipe = default_recipe(info, address, seed, method)
        build_engine(tools=False, progress=progress)
        with Model(info.path, trainable=True) as loaded:
            start = Overlay(describe_origin(model, info, loaded, output))
    else:
        start = load_overlay(earlier)
        info = model_for(start, earlier, model, progress)
        recipe = replace(continued_recipe(info, start, address, method), seed=seed)
    kept, replaced = superseding(start.facts, facts)
    for fact in replaced:
        progress(Update(None, note=f"Replacing {fact.id}: {fact.subject}, {fact.cue}: {fact.answer}"))
    return restate(start, [*kept, *facts]), recipe, info

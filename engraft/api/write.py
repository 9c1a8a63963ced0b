"""From a user's facts and documents to an overlay file."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Unpack, cast

from engraft.api.facts import read_as_notes, read_facts
from engraft.augment.rewordings import reworded
from engraft.augment.writers import NO_WRITER, open_writer
from engraft.errors import InputError
from engraft.facts.changes import document_of, superseding
from engraft.facts.fact import Fact, is_whole
from engraft.files import PathLike, locked
from engraft.llama.devices import Devices
from engraft.llama.host import own_memory
from engraft.llama.resolve import resolve_overlay
from engraft.methods.notes import NOTES, write_notes
from engraft.methods.registry import METHODS, choose_method, continued_config, default_config, method_of, own_settings
from engraft.overlay.algebra import Draft, forget, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.origin import model_for, remember
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, silent
from engraft.session import Resources, Session
from engraft.training.check import Check
from engraft.training.checkpoint import Checkpoint
from engraft.training.config import EFFORTS, TrainingConfig
from engraft.training.forecast import Forecast, forecast
from engraft.training.frequency import Counts, counts_file, load_counts

Sources = PathLike | Sequence[PathLike] | Sequence[Fact]

_LONG_RUN = 1 << 29  # facts times the model's bytes, from which a write is forecast first


@dataclass(frozen=True)
class Written:
    """The overlay that `write` saved. `held_out_success` steered the stopping, so take scores from `evaluate`.

    `weak` holds the facts that failed most of their held-out sentences, and `causes` says by their ids why.
    Notes are not trained, so they have no held-out success and none is weak.
    """

    path: Path
    facts: tuple[Fact, ...]
    held_out_success: float | None
    weak: tuple[Fact, ...] = ()
    causes: dict[str, str] = field(default_factory=dict, hash=False)
    method: str = NOTES


def write(
    facts: Sources,
    model: PathLike,
    output: PathLike = "out.ovl",
    *,
    method: str | None = None,
    address: str | None = None,
    seed: int | None = None,
    onto: PathLike | None = None,
    writer: PathLike | None = None,
    effort: str | None = None,
    settings: Mapping[str, float] | None = None,
    max_memory: int | None = None,
    max_time: float | None = None,
    force: bool = False,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Written:
    """Write files, folders or `Fact`s into an overlay for `model`, which is a path or hf:owner/repo:quant.

    `method` is "graft", "notes" or "edit": by default that of `onto`, or else graft where the model has a table and
    notes where it has none. With `onto`, the result also holds that overlay's facts, except those that a new one
    replaces. An overlay that exists at `output` is replaced only with `force` or if it is `onto`, and any other file
    never.

    The rest is for the methods that train, and by default is as `onto` was written. `address` is "row" or "key".
    `writer` is a model, or the address of an OpenAI-compatible server, that reads documents and adds wordings to train
    on; "none" does without. `effort` is "quick", "normal" or "thorough".
    `settings` replace the method's defaults, by the names under "recipe" in `inspect`, such as "max_epochs".
    `devices` are llama.cpp's `threads`, `gpu_layers`, `rpc`, `n_cpu_moe`, `cpu_moe` and `override_tensor`.
    `max_memory` is in bytes, beside the mapped model. After `max_time` seconds the best overlay so far is saved.

    Raises InputError for a file or an argument that is wrong, and EngineError if the engine fails.
    """
    resources, output = Resources.of(progress, max_memory=max_memory, max_time=max_time, **devices), Path(output)
    _check_arguments(facts, seed, effort)
    with locked(output, progress):
        earlier = None if onto is None else resolve_overlay(onto, progress)
        require_replaceable(output, force or (earlier is not None and earlier.resolve() == output.resolve()))
        with Session(model, resources) as session:
            plan = plan_write(facts, session, output, earlier, method, address, writer, effort, seed, settings)
            if plan.config is None:
                result = Check()
                save_overlay(replace(write_notes(plan.draft), recipe={"method": NOTES}), output)
                remember(plan.draft.overlay.origin, session.info.path)
            else:
                result = train_and_save(plan.draft, plan.config, session, output, plan.writer, settings)
    if plan.config and resources.time_is_up:
        resources.warn("The time is up, and the best overlay so far was saved.")
    every, success = plan.draft.overlay.facts, result.success if plan.config else None
    return Written(output, plan.facts, success, result.weak(every), result.causes(every), plan.method)


def forecast_write(
    facts: Sources,
    model: PathLike,
    *,
    method: str | None = None,
    address: str | None = None,
    onto: PathLike | None = None,
    writer: PathLike | None = None,
    effort: str | None = None,
    max_memory: int | None = None,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Forecast:
    """Estimate the time and memory of `write`, from one trial step. It takes and raises what `write` does."""
    resources = Resources.of(progress, max_memory=max_memory, **devices)
    _check_arguments(facts, None, effort)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    with Session(model, resources) as session:
        return plan_write(facts, session, Path("out.ovl"), earlier, method, address, writer, effort).forecast(session)


@dataclass(frozen=True)
class Plan:
    """What a write is to do. `facts` are those that it was given. Notes have no `config`."""

    facts: tuple[Fact, ...]
    draft: Draft
    method: str
    config: TrainingConfig | None
    writer: PathLike | None

    def forecast(self, session: Session) -> Forecast:
        if self.config and self.draft.untrained:
            return forecast(METHODS[type(self.config)](_without_notes(self.draft), session, self.config, Counts(), {}))
        started = time.perf_counter()
        write_notes(self.draft)
        return Forecast(len(self.draft.untrained), own_memory(), time.perf_counter() - started, False)


def plan_write(
    sources: Sources,
    session: Session,
    output: Path,
    onto: Path | None = None,
    method: str | None = None,
    address: str | None = None,
    writer: PathLike | None = None,
    effort: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, float] | None = None,
) -> Plan:
    """Choose the method and its settings, read the facts, and add them to those of `onto`. No weight is read."""
    info, resources, start, config = session.info, session.resources, None, None
    if onto is not None:
        model_for((start := load_overlay(onto)).origin, onto, info.path, resources.progress)
    method = choose_method(info, start, method, address)
    if method != NOTES:
        config = continued_config(info, start, address, method) if start else default_config(info, address, 0, method)
        seed, effort = config.seed if seed is None else seed, effort or config.effort
        config = replace(config.changed(settings or {}), seed=seed, effort=effort)
    elif settings:
        raise InputError("Notes are not trained, and so have no settings. Leave them out, or give --method graft.")
    elif writer is not None and str(writer).lower() != NO_WRITER:
        resources.warn("Notes keep your own words, so the writer is not used.")
    writer = chosen_writer(writer, start)
    facts = read_for(
        method, sources, writer=writer, model=session.name, threads=resources.threads, progress=resources.progress
    )
    kept, replaced = superseding(start.facts if start else (), facts)
    for fact in replaced:
        what = f"the passage of {fact.source}" if document_of(fact) else f"{fact.id}: {fact.subject}, {fact.cue}"
        resources.warn(f"Replacing {what}: {fact.answer}")
    for name in sorted(filter(None, set(map(document_of, kept)) & set(map(document_of, facts)))):
        resources.warn(f"An earlier {name} with other text stays. `engraft sync` keeps the latest alone.")
    origin = session.origin(output)
    draft = restate(replace(start, origin=origin) if start else Overlay(origin), [*kept, *facts])
    return Plan(tuple(facts), draft, method, config, writer)


def read_for(
    method: str,
    sources: Sources,
    *,
    writer: PathLike | None = None,
    model: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Return the facts that a method is to write. Notes take a document as it stands, and the others need a writer."""
    if paths := _paths(sources):
        if method == NOTES:
            return read_as_notes(paths, progress)
        return read_facts(paths, writer=writer, model=model, threads=threads, progress=progress)
    facts, ids = cast(Sequence[Fact], sources), set()
    for fact in facts:
        if fact.id in ids or not is_whole(fact):
            raise InputError(f"The fact {fact.id!r} is incomplete, or shares its id. Mend it, as in a facts file.")
        ids.add(fact.id)
    return list(facts)


def train_and_save(
    draft: Draft,
    config: TrainingConfig,
    session: Session,
    output: Path,
    writer: PathLike | None,
    settings: Mapping[str, float] | None = None,
) -> Check:
    """Train a draft's untrained facts, and save the overlay. The draft's origin must be the session's.

    The user's `settings`, and a `writer` of "none", are saved in the recipe for later changes.
    """
    overlay, result, checkpoint, resources = draft.overlay, Check(), None, session.resources
    if draft.untrained:
        # The writer goes first, so that the two models are never in memory together.
        subjects = {fact.subject.casefold() for fact in overlay.facts if fact.id in draft.untrained}
        related = [fact for fact in overlay.facts if fact.subject.casefold() in subjects and not fact.is_passage]
        wordings = training_wordings(related, writer, config, session.info.path, resources)
        if (counts := load_counts(path := counts_file(overlay.origin.fingerprint.tokenizer))).tokens:
            resources.warn(f"Using the n-gram counts in {path}")
        inputs = version("engraft-overlay"), overlay.origin.fingerprint, config, overlay.facts, sorted(draft.untrained)
        checkpoint = Checkpoint(output, (*inputs, counts.tokens, wordings), resources.progress)
        method = METHODS[type(config)](_without_notes(draft), session, config, counts, wordings)
        if resources.memory is not None or len(draft.untrained) * session.info.size[1] > _LONG_RUN:
            resources.warn(str(forecast(method)))
        trained, result = method.run(checkpoint)
        choices = {
            "settings": {**own_settings(overlay, method_of(trained)), **(settings or {})},
            "writer": NO_WRITER if writer and str(writer).lower() == NO_WRITER else None,
        }
        recipe = trained.recipe | {name: choice for name, choice in choices.items() if choice}
        overlay = replace(trained, facts=overlay.facts, notes=overlay.notes, recipe=recipe)
    save_overlay(overlay, output)
    if checkpoint:
        checkpoint.discard()
    remember(overlay.origin, session.info.path)
    return result


def training_wordings(
    facts: Sequence[Fact], writer: PathLike | None, config: TrainingConfig, model: Path, resources: Resources
) -> dict[Fact, Fact]:
    """Return the facts with a writer's wordings, or nothing if no writer serves.

    A writer that was not named serves a thorough write alone. It cannot be hurried, so one with a time limit goes
    without.
    """
    is_wanted = writer is not None or (config.effort == "thorough" and math.isinf(resources.deadline))
    if facts and is_wanted and (opened := open_writer(writer, resources.threads, resources.progress, model=model)):
        return reworded(facts, opened, resources.progress)
    return {}


def chosen_writer(writer: PathLike | None, overlay: Overlay | None) -> PathLike | None:
    """Return the given writer, or else "none" if the overlay was written so. A shared file must choose no other."""
    return NO_WRITER if writer is None and overlay and overlay.recipe.get("writer") == NO_WRITER else writer


def _paths(sources: Sources) -> list[Path]:
    names = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [Path(name) for name in names if not isinstance(name, Fact)]


def _check_arguments(sources: Sources, seed: int | None, effort: str | None) -> None:
    """Refuse what can be told before a model is downloaded."""
    if missing := [path for path in _paths(sources) if not path.exists()]:
        raise InputError(f"Cannot read {missing[0]}: No such file or directory. Check the path.")
    if seed is not None and seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    if effort not in (None, *EFFORTS):
        raise InputError(f"There is no effort {effort!r}. Choose quick, normal or thorough.")


def _without_notes(draft: Draft) -> Draft:
    """What a method that trains is to see. The probes stay, and so come through it."""
    rest = forget(draft.overlay, {note.id for note in draft.overlay.notes})
    return Draft(replace(rest.overlay, probes=draft.overlay.probes), draft.untrained)

"""From a user's facts and documents to an overlay file."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Unpack, cast

from engraft.api.facts import read_facts
from engraft.api.reword import training_wordings
from engraft.augment.writers import NO_WRITER
from engraft.errors import InputError
from engraft.facts.changes import document_of, superseding
from engraft.facts.fact import Fact, is_whole
from engraft.files import PathLike, locked
from engraft.formats.kinds import files_in
from engraft.formats.passages import holds_facts, read_passages
from engraft.llama.devices import Overrides
from engraft.llama.host import own_memory
from engraft.llama.resolve import resolve_overlay
from engraft.methods.notes import NOTES, passage_fact, write_notes
from engraft.methods.registry import METHODS, choose_method, continued_config, default_config, own_settings
from engraft.overlay.algebra import Draft, forget, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.origin import model_for, origin_for, remember
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent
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
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    max_memory: int | None = None,
    max_time: float | None = None,
    force: bool = False,
    progress: Progress = silent,
    **overrides: Unpack[Overrides],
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
    `gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port; by default as many as fit.
    `n_cpu_moe`, `cpu_moe` and `override_tensor` keep tensors off them, as llama.cpp's options of those names do.
    `max_memory` is in bytes, beside the mapped model. After `max_time` seconds the best overlay so far is saved.

    Raises InputError for a file or an argument that is wrong, and EngineError if the engine fails.
    """
    resources = Resources.of(progress, threads, gpu_layers, rpc, max_memory, max_time, **overrides)
    output = Path(output)
    _check_arguments(facts, seed, effort)
    with locked(output, progress):
        earlier = None if onto is None else resolve_overlay(onto, progress)
        require_replaceable(output, force or (earlier is not None and earlier.resolve() == output.resolve()))
        with Session(model, resources) as session:
            start = _starting_point(earlier, session)
            method = choose_method(session.info, start, method, address)
            if method == NOTES:
                _check_untrained(writer, settings, progress)
                new = read_for(NOTES, facts, progress=progress)
                overlay = replace(write_notes(_draft(new, start, session, output)), recipe={"method": NOTES})
                save_overlay(overlay, output)
                remember(overlay.origin, session.info.path)
                return Written(output, tuple(new), None)
            config = _config(session, start, method, address).changed(settings or {})
            config = replace(config, seed=config.seed if seed is None else seed, effort=effort or config.effort)
            writer = chosen_writer(writer, start)
            # The writer goes first, so that the two models are never in memory together.
            new = read_for(method, facts, writer=writer, model=model, threads=threads, progress=progress)
            wordings = training_wordings(_with_same_subjects(new, start), writer, config, session.info.path, resources)
            draft = _draft(new, start, session, output)
            choices = {
                "settings": {**own_settings(draft.overlay, method), **(settings or {})},
                "writer": NO_WRITER if _is_none(writer) else None,
            }
            result = train_and_save(draft, config, session, output, wordings, choices)
    if resources.time_is_up:
        resources.warn("The time is up, and the best overlay so far was saved.")
    every = draft.overlay.facts
    return Written(output, tuple(new), result.success, result.weak(every), result.causes(every), method)


def forecast_write(
    facts: Sources,
    model: PathLike,
    *,
    method: str | None = None,
    address: str | None = None,
    onto: PathLike | None = None,
    writer: PathLike | None = None,
    effort: str | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    max_memory: int | None = None,
    progress: Progress = silent,
    **overrides: Unpack[Overrides],
) -> Forecast:
    """Estimate the time and memory of `write`, from one trial step. It takes and raises what `write` does."""
    resources, output = Resources.of(progress, threads, gpu_layers, rpc, max_memory, **overrides), Path("out.ovl")
    _check_arguments(facts, None, effort)
    with Session(model, resources) as session:
        started = time.perf_counter()
        start = _starting_point(None if onto is None else resolve_overlay(onto, progress), session)
        method = choose_method(session.info, start, method, address)
        if method == NOTES:
            write_notes(draft := _draft(read_for(NOTES, facts, progress=progress), start, session, output))
            return Forecast(len(draft.untrained), own_memory(), time.perf_counter() - started, False)
        config, writer = _config(session, start, method, address), chosen_writer(writer, start)
        new = read_for(method, facts, writer=writer, model=model, threads=threads, progress=progress)
        if not (draft := _draft(new, start, session, output)).untrained:
            return Forecast(0, own_memory(), 0.0, False)
        config = replace(config, effort=effort or config.effort)
        return forecast(METHODS[type(config)](_without_notes(draft), session, config, Counts(), {}))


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


def read_as_notes(sources: PathLike | Sequence[PathLike], progress: Progress = silent) -> list[Fact]:
    """Return the facts of facts files, and then the passages of documents in their own words. No writer is needed.

    A passage's source names its document within the given folder, so it holds no path of this machine.
    """
    facts_files, passages, problems = list[Path](), dict[str, Fact](), list[str]()
    for given in _paths(sources):
        for file in files_in(given, progress):
            name = file.name if file == given else file.relative_to(given).as_posix()
            try:
                if file != given and not file.stat().st_size:
                    progress(Update(None, note=f"{file} is empty."))
                elif holds_facts(file):
                    facts_files.append(file)
                else:
                    for passage in read_passages(file, progress):
                        source = name + passage.source.removeprefix(str(file))
                        fact = passage_fact(passage.in_context, (name, *passage.headings)[-1], source)
                        passages.setdefault(fact.id, fact)
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    if passages and not facts_files:
        return list(passages.values())
    facts = read_facts(facts_files or sources, progress=progress)  # which also says what an empty folder lacks
    return list({fact.id: fact for fact in (*facts, *passages.values())}.values())


def train_and_save(
    draft: Draft,
    config: TrainingConfig,
    session: Session,
    output: Path,
    wordings: Mapping[Fact, Fact],
    choices: Mapping[str, object] | None = None,
) -> Check:
    """Train a draft's untrained facts, and save the overlay. `wordings` has some facts with a writer's sentences.

    The user's `choices`, by default those of the draft, are saved in the recipe for later changes.
    """
    overlay, result, checkpoint = draft.overlay, Check(), None
    origin, resources = session.origin(output), session.resources
    if draft.untrained:
        if (counts := load_counts(path := counts_file(origin.fingerprint.tokenizer))).tokens:
            resources.warn(f"Using the n-gram counts in {path}")
        inputs = version("engraft-overlay"), origin.fingerprint, config, overlay.facts, sorted(draft.untrained)
        checkpoint = Checkpoint(output, (*inputs, counts.tokens, wordings), resources.progress)
        method = METHODS[type(config)](_without_notes(draft), session, config, counts, wordings)
        if resources.memory is not None or len(draft.untrained) * session.info.size[1] > _LONG_RUN:
            resources.warn(str(forecast(method)))
        trained, result = method.run(checkpoint)
        kept = {name: value for name in ("settings", "writer") if (value := (choices or overlay.recipe).get(name))}
        overlay = replace(trained, facts=overlay.facts, notes=overlay.notes, recipe=trained.recipe | kept)
    save_overlay(replace(overlay, origin=origin), output)
    if checkpoint:
        checkpoint.discard()
    remember(origin, session.info.path)
    return result


def chosen_writer(writer: PathLike | None, overlay: Overlay | None) -> PathLike | None:
    """Return the given writer, or else "none" if the overlay was written so. A shared file must choose no other."""
    return NO_WRITER if writer is None and overlay and overlay.recipe.get("writer") == NO_WRITER else writer


def _is_none(writer: PathLike | None) -> bool:
    return writer is not None and str(writer).lower() == NO_WRITER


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


def _check_untrained(writer: PathLike | None, settings: Mapping[str, float] | None, progress: Progress) -> None:
    if settings:
        raise InputError("Notes are not trained, and so have no settings. Leave them out, or give --method graft.")
    if writer is not None and not _is_none(writer):
        progress(Update(None, note="Notes keep your own words, so the writer is not used."))


def _starting_point(earlier: Path | None, session: Session) -> Overlay | None:
    if earlier is None:
        return None
    model_for(start := load_overlay(earlier), earlier, session.info.path, session.resources.progress)
    return start


def _config(session: Session, start: Overlay | None, method: str, address: str | None) -> TrainingConfig:
    if start is None:
        return default_config(session.info, address, 0, method)
    return continued_config(session.info, start, address, method)


def _with_same_subjects(facts: Sequence[Fact], start: Overlay | None) -> list[Fact]:
    """The facts, and those of the same subjects that stay in the overlay, which are trained again with them."""
    kept, subjects = superseding(start.facts if start else (), facts)[0], {fact.subject.casefold() for fact in facts}
    return [*(fact for fact in kept if fact.subject.casefold() in subjects and not fact.is_passage), *facts]


def _without_notes(draft: Draft) -> Draft:
    """What a method that trains is to see. The probes stay, and so come through it."""
    rest = forget(draft.overlay, {note.id for note in draft.overlay.notes})
    return Draft(replace(rest.overlay, probes=draft.overlay.probes), draft.untrained)


def _draft(facts: Sequence[Fact], start: Overlay | None, session: Session, output: Path) -> Draft:
    origin = origin_for(session.name, session.info, output, session.resources.progress)
    kept, replaced = superseding(start.facts if start else (), facts)
    for fact in replaced:
        what = f"the passage of {fact.source}" if document_of(fact) else f"{fact.id}: {fact.subject}, {fact.cue}"
        session.resources.warn(f"Replacing {what}: {fact.answer}")
    for name in sorted(filter(None, set(map(document_of, kept)) & set(map(document_of, facts)))):
        session.resources.warn(f"An earlier {name} with other text stays. `engraft sync` keeps the latest alone.")
    return restate(replace(start, origin=origin) if start else Overlay(origin), [*kept, *facts])

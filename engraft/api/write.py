"""From a facts file to an overlay file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.api.reword import training_wordings
from engraft.errors import InputError
from engraft.facts.changes import superseding
from engraft.facts.fact import Fact
from engraft.files import PathLike, require_writable
from engraft.loading.origin import check_overlay, remember
from engraft.loading.session import Resources, Session
from engraft.loading.sources import resolve_overlay
from engraft.methods.registry import METHODS, continued_config, default_config
from engraft.overlay.algebra import Draft, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, silent
from engraft.runtime.host import own_memory
from engraft.training.checkpoint import Checkpoint
from engraft.training.config import EFFORTS, TrainingConfig
from engraft.training.forecast import Forecast, forecast
from engraft.training.frequency import Counts, counts_file, load_counts
from engraft.training.validation import ValidationResult

_LONG_RUN = 1 << 29  # facts times the model's bytes, from which a write is forecast first


@dataclass(frozen=True)
class Written:
    """The overlay that `write` saved. `held_out_success` steered the stopping, so take scores from `evaluate`.

    `weak` holds the facts that failed most of their held-out sentences, and `causes` says by their ids why.
    `kinds` has the held-out success in each kind of conversation, where the method tries those.
    """

    path: Path
    facts: tuple[Fact, ...]
    held_out_success: float
    weak: tuple[Fact, ...]
    causes: dict[str, str] = field(default_factory=dict, hash=False)
    kinds: dict[str, float] = field(default_factory=dict, hash=False)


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
    effort: str | None = None,
    settings: Mapping[str, float] | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    max_memory: int | None = None,
    max_time: float | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Written:
    """Write the facts of a file into an overlay for `model`, which is a path or hf:owner/repo:quant.

    `method` is "graft" or "edit"; by default that of `onto`, or else graft.
    `address` is "row", "key" or "gated"; by default rows where the model has a table. With `onto`, the result also
    holds that overlay's facts, except those that a new one replaces.
    An overlay that exists at `output` is replaced only with
    `force` or if it is `onto`, and any other file never.
    `writer` is a model, or the address of an OpenAI-compatible server, that reads documents and adds wordings to train
    on; "none" does without. By default it is fetched on first use. `effort` is "quick", "normal" or "thorough".
    `settings` replace the method's defaults, by the names under "recipe" in `inspect`, such as "max_epochs".
    `gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port; by default as many as fit.
    `max_memory` is in bytes, beside the mapped model. After `max_time` seconds the best overlay so far is saved.

    Raises InputError for a file or an argument that is wrong, and EngineError if the engine fails.
    """
    resources = Resources.of(progress, threads, gpu_layers, rpc, max_memory, max_time)
    output, understood = Path(output), read_facts(facts, writer=writer, model=model, threads=threads, progress=progress)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    require_writable(output)
    require_replaceable(output, force or (earlier is not None and earlier.resolve() == output.resolve()))
    start = None if earlier is None else load_overlay(earlier)
    with Session(model, resources) as session:
        config = _config(session, start, method, address, seed, effort).changed(settings or {})
        # The writer goes first, so that the two models are never in memory together.
        wordings = training_wordings(_with_siblings(understood, start), writer, config, session.info.path, resources)
        draft = _draft(understood, session, start or Overlay(session.origin(output)), earlier)
        result = train_and_save(draft, config, session, output, wordings)
    if resources.time_is_up:
        resources.remark("The time is up, and the best overlay so far was saved.")
    every = draft.overlay.facts
    return Written(output, tuple(understood), result.success, result.weak(every), result.causes(every), result.by_kind)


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
    """Estimate the time and memory of `write`, from one trial step. It takes and raises what `write` does."""
    resources = Resources.of(progress, threads, gpu_layers, rpc, max_memory)
    understood = read_facts(facts, model=model, threads=threads, progress=progress)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    start = None if earlier is None else load_overlay(earlier)
    with Session(model, resources) as session:
        config = _config(session, start, method, address, 0)
        draft = _draft(understood, session, start or Overlay(session.origin(Path("out.ovl"))), earlier)
        if not draft.untrained:
            return Forecast(0, own_memory(), 0.0, False)
        return forecast(METHODS[type(config)](draft, session, config, Counts(), {}))


def train_and_save(
    draft: Draft, config: TrainingConfig, session: Session, output: Path, wordings: Mapping[Fact, Fact]
) -> ValidationResult:
    """Train a draft's untrained facts, and save the overlay. `wordings` has some facts with a writer's sentences."""
    overlay, result, checkpoint = draft.overlay, ValidationResult({}, 1.0, 0.0), None
    origin, resources = session.origin(output), session.resources
    if draft.untrained:
        if (counts := load_counts(path := counts_file(origin.fingerprint.tokenizer))).tokens:
            resources.remark(f"Using the n-gram counts in {path}")
        inputs = version("engraft-overlay"), origin.fingerprint, config, overlay.facts, sorted(draft.untrained)
        checkpoint = Checkpoint(output, (*inputs, counts.tokens, wordings), resources.progress)
        method = METHODS[type(config)](draft, session, config, counts, wordings)
        if resources.memory is not None or len(draft.untrained) * session.info.size[1] > _LONG_RUN:
            resources.remark(str(forecast(method)))
        overlay, result = method.run(checkpoint)
    save_overlay(replace(overlay, origin=origin), output)
    if checkpoint:
        checkpoint.discard()
    remember(origin, session.info.path)
    return result


def _config(
    session: Session,
    start: Overlay | None,
    method: str | None,
    address: str | None,
    seed: int,
    effort: str | None = None,
) -> TrainingConfig:
    if seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    if effort not in (None, *EFFORTS):
        raise InputError(f"There is no effort {effort!r}. Choose quick, normal or thorough.")
    if start is None:
        config = default_config(session.info, address, seed, method)
    else:
        config = continued_config(session.info, start, address, method)
    return replace(config, seed=seed, effort=effort or config.effort)


def _with_siblings(facts: Sequence[Fact], start: Overlay | None) -> list[Fact]:
    """The facts, and those of the same subjects that stay in the overlay, which are trained again with them."""
    kept, subjects = superseding(start.facts if start else (), facts)[0], {fact.subject.casefold() for fact in facts}
    return [*(fact for fact in kept if fact.subject.casefold() in subjects), *facts]


def _draft(facts: Sequence[Fact], session: Session, start: Overlay, earlier: Path | None) -> Draft:
    if earlier:
        check_overlay(session.model, earlier, session.resources.progress)
    kept, replaced = superseding(start.facts, facts)
    for fact in replaced:
        session.resources.remark(f"Replacing {fact.id}: {fact.subject}, {fact.cue}: {fact.answer}")
    return restate(start, [*kept, *facts])

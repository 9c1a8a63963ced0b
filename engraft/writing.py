"""From a facts file to an overlay file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.changes import superseding
from engraft.facts.fact import Fact
from engraft.facts.language import seems_foreign
from engraft.facts.read import read_facts
from engraft.files import PathLike, require_writable
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.corpus import Corpus
from engraft.methods.edit import edit
from engraft.methods.frequency import counts_file, load_counts
from engraft.methods.graft import graft
from engraft.methods.held_out import HeldOut
from engraft.methods.recipe import Recipe, continued_recipe, default_recipe
from engraft.model.info import ModelInfo, read_model_info
from engraft.obtain import resolve_model, resolve_overlay
from engraft.origin import describe_origin, model_for, remember
from engraft.overlay.algebra import Draft, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent
from engraft.rewording import reworded
from engraft.runtime.build import build_engine
from engraft.runtime.model import Model


@dataclass(frozen=True)
class Written:
    """`held_out_success` steered the stopping, so it flatters: `evaluate` gives the score.

    `weak` holds the facts that failed most of their held-out sentences.
    """

    path: Path
    facts: tuple[Fact, ...]
    held_out_success: float
    weak: tuple[Fact, ...]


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
    force: bool = False,
    progress: Progress = silent,
) -> Written:
    """Writes the facts of a file into an overlay for `model`, which is a path or hf:owner/repo:quant.

    `method` is "graft" or "edit"; by default that of `onto`, or else graft.
    `address` is "row" or "key"; by default rows where the model has a table. With `onto`, the result also holds that
    overlay's facts, except those that a new one replaces. An overlay that exists at `output` is replaced only with
    `force` or if it is `onto`, and any other file never.
    `writer` is a model, or the address of an OpenAI-compatible server, that adds wordings to train on.
    """
    if seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    output, understood = Path(output), read_facts(facts, progress=progress)
    earlier = None if onto is None else resolve_overlay(onto, progress)
    require_writable(output)
    require_replaceable(output, force or (earlier is not None and earlier.resolve() == output.resolve()))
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
    kept, replaced = superseding(start.facts, understood)
    for fact in replaced:
        progress(Update(None, note=f"Replacing {fact.id}: {fact.subject}, {fact.cue}: {fact.answer}"))
    if writer is None and seems_foreign(understood):
        note = 'If these facts are not in English, as the built-in wordings are, give "sentences" or a --writer.'
        progress(Update(None, note=note))
    draft = restate(start, [*kept, *understood])
    wordings = {} if writer is None else reworded(understood, writer, threads, progress)
    held_out = train_and_save(draft, recipe, model, info, output, threads, progress, wordings)
    return Written(output, tuple(understood), held_out.success, held_out.weak([*kept, *understood]))


def train_and_save(
    draft: Draft,
    recipe: Recipe,
    name: PathLike,
    info: ModelInfo,
    output: Path,
    threads: int | None,
    progress: Progress,
    wordings: Mapping[Fact, Fact] | None = None,
) -> HeldOut:
    """`name` is the model as the user gave it."""
    overlay, held_out = draft.overlay, HeldOut({}, 1.0, 0.0)
    with Model(info.path, trainable=True) as loaded:
        origin = describe_origin(name, info, loaded, output)
        counts = load_counts(path := counts_file(origin.fingerprint.tokenizer))
        inputs = version("engraft-overlay"), origin.fingerprint, recipe, overlay.facts, sorted(draft.untrained)
        checkpoint = Checkpoint(output, (*inputs, counts.tokens, wordings), progress)
        if draft.untrained:
            if counts.tokens:
                progress(Update(None, note=f"Using the n-gram counts in {path}"))
            corpus = Corpus(overlay.facts, loaded, recipe.seed, counts, wordings or {})
            method = edit if recipe.method == "edit" else graft
            overlay, held_out = method(draft, corpus, info, recipe, checkpoint, threads, progress)
    save_overlay(replace(overlay, origin=origin), output)
    checkpoint.discard()
    remember(origin, info.path)
    return held_out

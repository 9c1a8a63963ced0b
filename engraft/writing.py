"""From a facts file to an overlay file."""

from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.facts.read import read_facts
from engraft.files import PathLike, require_writable
from engraft.methods.graft import graft
from engraft.methods.recipe import default_recipe
from engraft.model.header import read_header
from engraft.model.info import read_model_info
from engraft.obtain import resolve_model
from engraft.origin import describe_origin, remember
from engraft.overlay.format import save_overlay
from engraft.progress import Progress, silent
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
    method: str = "graft",
    address: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Written:
    """Writes the facts of a file into an overlay for `model`, which is a path or hf:owner/repo:quant.

    `address` is "row" or "key"; by default rows where the model has a table. An overlay that exists at `output` is
    replaced only with `force`, and any other file never.
    """
    if method != "graft":
        raise InputError(f"There is no method {method!r}. Choose graft.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Choose 0 or more.")
    output = Path(output)
    understood = read_facts(facts)
    _require_replaceable(output, force)
    info = read_model_info(resolve_model(model, progress))
    recipe = default_recipe(info, address, seed)
    build_engine(tools=False, progress=progress)
    with Model(info.path, trainable=True) as loaded:
        origin = describe_origin(model, info, loaded, output)
        overlay, held_out = graft(understood, loaded, info, origin, recipe, threads, progress)
    save_overlay(overlay, output)
    remember(origin, info.path)
    weak = tuple(fact for fact in understood if held_out.by_fact.get(fact.id, 0) < 0.5)
    return Written(output, tuple(understood), held_out.success, weak)


def _require_replaceable(output: Path, force: bool) -> None:
    require_writable(output)
    if not output.exists() or output.stat().st_size == 0:
        return
    try:
        is_overlay = "engraft.version" in read_header(output).metadata
    except InputError:
        is_overlay = output.suffix == ".ovl"  # a damaged one
    if not is_overlay:
        raise InputError(f"{output} exists and is no overlay, so it is never replaced. Choose another name with -o.")
    if not force:
        raise InputError(f"{output} exists. Choose another name with -o, or replace it with --force.")

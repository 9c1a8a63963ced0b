"""Changes to overlays that exist: following a facts file, removing facts, merging and comparing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.api.reword import training_wordings
from engraft.api.write import train_and_save, write
from engraft.errors import InputError
from engraft.facts.changes import Changes, compare_facts, contradictions
from engraft.facts.fact import Fact
from engraft.files import PathLike, require_writable
from engraft.loading.origin import find_model, moved
from engraft.loading.session import Resources, Session
from engraft.loading.sources import HUB_PREFIX, resolve_overlay
from engraft.methods.gated.config import gated_config
from engraft.methods.gated.corrections import Corrections, correct, new_answers
from engraft.methods.registry import continued_config
from engraft.overlay.algebra import Draft, alike, combine, entry_values, forget, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent


@dataclass(frozen=True)
class Revised:
    """An overlay after a change. `weak` are those of the `trained` facts that failed most held-out sentences."""

    path: Path
    facts: tuple[Fact, ...]
    changes: Changes
    trained: tuple[Fact, ...]
    weak: tuple[Fact, ...] = ()
    causes: dict[str, str] = field(default_factory=dict, hash=False)  # of the weak facts, by their ids


@dataclass(frozen=True)
class Difference:
    """What differs between two overlays. The numbers count entries: keys and rows."""

    changes: Changes
    same_model: bool
    entries_added: int
    entries_changed: int
    entries_deleted: int


def sync(
    facts: PathLike,
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    dry_run: bool = False,
    writer: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Revised:
    """Bring an overlay in line with a facts file, in place. One that does not exist yet is written for `model`.

    With `dry_run` nothing changes. The other arguments, and the errors, are those of `write`.
    """
    path, resources = _own_file(overlay), Resources.of(progress, threads, gpu_layers, rpc)
    read = partial(read_facts, facts, writer=writer, model=model, threads=threads, progress=progress)
    if not path.exists() and model is not None:
        if dry_run:
            return Revised(path, wanted := tuple(read()), Changes(added=wanted), wanted)
        new = write(
            facts, model, path, writer=writer, threads=threads, gpu_layers=gpu_layers, rpc=rpc, progress=progress
        )
        return Revised(path, new.facts, Changes(added=new.facts), new.facts, new.weak, new.causes)
    wanted, old = tuple(read()), _with_facts(path)
    answered = new_answers(old, changes := compare_facts(old.facts, wanted))
    draft = restate(old, [replace(answered[fact], id=fact.id) if fact in answered else fact for fact in wanted])
    if dry_run or wanted == old.facts:
        return Revised(path, wanted, changes, tuple(f for f in wanted if f.id in draft.untrained or f in answered))
    return _settle(draft, changes, path, path, model, resources, writer, {fact.id: fact for fact in answered})


def remove_facts(
    overlay: PathLike,
    ids: Sequence[str] = (),
    model: PathLike | None = None,
    *,
    subjects: Sequence[str] = (),
    output: PathLike | None = None,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> Revised:
    """Remove facts by id or by subject, in place unless `output` is given. Raises InputError for an unknown one.

    Every entry that they trained is erased, and the facts that shared one are trained again.
    """
    ids, subjects = ([names] if isinstance(names, str) else names for names in (ids, subjects))
    path = _own_file(overlay) if output is None else resolve_overlay(overlay, progress)
    old, output = _with_facts(path), path if output is None else Path(output)
    require_replaceable(output, force or output.resolve() == path.resolve())
    known_ids, known_subjects = {f.id for f in old.facts}, {f.subject.casefold() for f in old.facts}
    unknown = [f"the id {id!r}" for id in ids if id not in known_ids]
    unknown += [f"the subject {name!r}" for name in subjects if name.casefold() not in known_subjects]
    if unknown or not (ids or subjects):
        problem = f"No fact in {path} has {' or '.join(unknown)}" if unknown else "Give --fact ID or --subject NAME"
        raise InputError(f"{problem}. `engraft overlay facts {path}` lists them.")
    named = {name.casefold() for name in subjects}
    draft = forget(old, {fact.id for fact in old.facts if fact.id in ids or fact.subject.casefold() in named})
    changes = compare_facts(old.facts, draft.overlay.facts)
    return _settle(draft, changes, path, output, model, Resources(progress, threads))


def merge_overlays(
    overlays: Sequence[PathLike],
    output: PathLike,
    model: PathLike | None = None,
    *,
    prefer: str | None = None,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> Revised:
    """Save one overlay with the facts of all. Facts that shared entries are trained again, which takes the model.

    Raises InputError if they are for different models, or contradict each other and `prefer` is not "first" or "last".
    """
    if prefer not in (None, "first", "last"):
        raise InputError(f"There is no preference {prefer!r}. Choose first or last.")
    if isinstance(overlays, str) or len(overlays) < 2:
        raise InputError("Merging takes two overlays or more. Give them all.")
    paths, output = [resolve_overlay(overlay, progress) for overlay in overlays], Path(output)
    require_replaceable(output, force)
    first, *others = loaded = [load_overlay(path) for path in paths]
    if any(overlay.is_keyed for overlay in loaded) and any(overlay.rows for overlay in loaded):
        raise InputError("Keys and rows cannot be trained together. Serve the overlays side by side instead.")
    merged = Draft(first, frozenset())
    for path, overlay in zip(paths[1:], others, strict=True):
        if overlay.origin.fingerprint.label != first.origin.fingerprint.label:
            raise InputError(f"{path} and {paths[0]} are for different models. Write their facts again for one.")
        merged, clashes = combine(*_agreeing(merged, overlay, path, prefer))
        if clashes and not (overlay.facts and first.facts):
            note = f"{clashes} entries of {path} were summed with others, and facts without text cannot be retrained."
            progress(Update(None, note=note))
    changes = compare_facts(first.facts, merged.overlay.facts)
    return _settle(merged, changes, paths[0], output, model, Resources(progress, threads))


def diff_overlays(old: PathLike, new: PathLike, *, progress: Progress = silent) -> Difference:
    """Compare two overlays' facts and entries. Raises InputError if one cannot be read."""
    before, after = (load_overlay(resolve_overlay(overlay, progress)) for overlay in (old, new))
    was, now = entry_values(before), entry_values(after)
    return Difference(
        compare_facts(before.facts, after.facts),
        before.origin.fingerprint.label == after.origin.fingerprint.label,
        len(now.keys() - was.keys()),
        sum(not alike(was[entry], now[entry]) for entry in was.keys() & now.keys()),
        len(was.keys() - now.keys()),
    )


def overlay_facts(overlay: PathLike, *, progress: Progress = silent) -> list[Fact]:
    """Return the facts that an overlay holds as text. Raises InputError if it cannot be read."""
    return list(load_overlay(resolve_overlay(overlay, progress)).facts)


def _agreeing(earlier: Draft, later: Overlay, path: Path, prefer: str | None) -> tuple[Draft, Draft]:
    conflicts = contradictions(earlier.overlay.facts, later.facts)
    if conflicts and prefer is None:
        lines = [f"  {a.subject}, {a.cue}: {a.answer!r} ({a.id}) or {b.answer!r} ({b.id})" for a, b in conflicts]
        cure = "Remove one of each pair, or give --prefer first or --prefer last."
        raise InputError("\n".join([f"{path} contradicts an earlier overlay:", *lines, cure]))
    if prefer == "first":
        return earlier, forget(later, {new.id for _, new in conflicts})
    losers = {old.id for old, _ in conflicts}
    rest = forget(earlier.overlay, losers)
    return Draft(rest.overlay, rest.untrained | (earlier.untrained - losers)), Draft(later, frozenset())


def _own_file(overlay: PathLike) -> Path:
    if str(overlay).startswith(HUB_PREFIX):
        raise InputError(f"{overlay} is on the hub and cannot be changed in place. Download it with `hf download`.")
    return Path(overlay)


def _with_facts(path: Path) -> Overlay:
    overlay = load_overlay(path)
    if not overlay.facts and (overlay.is_keyed or overlay.rows):
        raise InputError(f"{path} was stripped or imported, and does not say which facts it holds. Write them anew.")
    return overlay


def _untrained(draft: Draft) -> tuple[Fact, ...]:
    return tuple(fact for fact in draft.overlay.facts if fact.id in draft.untrained)


def _settle(
    draft: Draft,
    changes: Changes,
    source: Path,
    output: Path,
    model: PathLike | None,
    resources: Resources,
    writer: PathLike | None = None,
    corrections: Corrections | None = None,
) -> Revised:
    """Make the corrections, train what is untrained and save the result. The draft was made from the file `source`."""
    require_writable(output)
    overlay = draft.overlay
    if not (draft.untrained or corrections):
        save_overlay(replace(overlay, origin=moved(overlay.origin, source, output)), output)
        return Revised(output, overlay.facts, changes, ())
    subjects = {fact.subject.casefold() for fact in _untrained(draft)}
    related = [fact for fact in overlay.facts if fact.subject.casefold() in subjects]
    # The writer goes first, so that the two models are never in memory together.
    info = Session(model or find_model(overlay.origin, source, resources.progress), resources).info
    wordings = training_wordings(related, writer, config := continued_config(info, overlay), info.path, resources)
    with Session.for_overlay(overlay, source, model, resources) as session:
        results = []
        if corrections:
            overlay, result = correct(overlay, corrections, session, gated_config(info, config.seed))
            results.append(result)
        results.append(train_and_save(replace(draft, overlay=overlay), config, session, output, wordings))
    every = overlay.facts
    trained = tuple(fact for fact in every if fact.id in draft.untrained or fact.id in (corrections or ()))
    causes = {id: cause for result in results for id, cause in result.causes(every).items()}
    return Revised(output, every, changes, trained, tuple(fact for fact in every if fact.id in causes), causes)

"""Changes to overlays that exist: following a facts file, removing facts, merging and comparing."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Unpack

from engraft.api.write import Sources, chosen_writer, read_for, train_and_save, write
from engraft.errors import InputError
from engraft.facts.changes import Changes, compare_facts, contradictions, document_of
from engraft.facts.fact import Fact
from engraft.files import PathLike, locked
from engraft.llama.devices import Devices
from engraft.llama.resolve import own_overlay, resolve_overlay
from engraft.methods.notes import NOTES, write_notes
from engraft.methods.registry import choose_method, continued_config, method_of
from engraft.overlay.algebra import Draft, alike, combine, entry_values, forget, restate
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.origin import model_for, moved
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, silent
from engraft.session import Resources, Session


@dataclass(frozen=True)
class Revised:
    """An overlay after a change. `weak` are those of the `trained` facts that failed most held-out sentences.

    A note is not trained, and shows in `changes` alone.
    """

    path: Path
    facts: tuple[Fact, ...]
    changes: Changes
    trained: tuple[Fact, ...]
    weak: tuple[Fact, ...] = ()
    causes: dict[str, str] = field(default_factory=dict, hash=False)  # of the weak facts, by their ids


@dataclass(frozen=True)
class Difference:
    """What differs between two overlays. The numbers count entries: notes, keys and rows."""

    changes: Changes
    same_model: bool
    entries_added: int
    entries_changed: int
    entries_deleted: int


def sync(
    facts: Sources,
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    method: str | None = None,
    dry_run: bool = False,
    writer: PathLike | None = None,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Revised:
    """Bring an overlay in line with facts files or documents, in place, by the method and settings that it has.

    One that does not exist yet is written for `model`, by `method`. With `dry_run` nothing changes. The other
    arguments, and the errors, are those of `write`.
    """
    path, resources = own_overlay(overlay), Resources.of(progress, **devices)
    read = partial(read_for, sources=facts, model=model, threads=resources.threads, progress=progress)
    with nullcontext() if dry_run else locked(path, progress):
        if not path.exists():
            if model is None:
                raise InputError(f"{path} does not exist. Check the path, or give --model to write it.")
            if dry_run:
                method = choose_method(Session(model, resources).info, None, method, None)
                wanted = tuple(read(method, writer=writer))
                return Revised(path, wanted, Changes(added=wanted), () if method == NOTES else wanted)
            new = write(facts, model, path, method=method, writer=writer, progress=progress, **devices)
            trained = () if new.method == NOTES else new.facts
            return Revised(path, new.facts, Changes(added=new.facts), trained, new.weak, new.causes)
        old = _with_facts(path, model, progress)
        if method not in (None, method_of(old)):
            raise InputError(f"{path} was written by {method_of(old)}. To change that, write it anew with --force.")
        writer = chosen_writer(writer, old)
        wanted = tuple(read(method_of(old), writer=writer))
        draft, changes = restate(old, wanted), compare_facts(old.facts, wanted)
        if dry_run or (wanted == old.facts and write_notes(draft).notes == old.notes):
            return Revised(path, wanted, changes, _to_train(draft))
        return _settle(draft, changes, path, path, model, resources, writer)


def remove_facts(
    overlay: PathLike,
    ids: Sequence[str] = (),
    model: PathLike | None = None,
    *,
    subjects: Sequence[str] = (),
    output: PathLike | None = None,
    force: bool = False,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Revised:
    """Remove facts by id or by subject, in place unless `output` is given. Raises InputError for an unknown one.

    A document's name is the subject of all its passages. The facts' notes and every entry that they trained are
    erased, and the facts that shared an entry are trained again.
    """
    resources = Resources.of(progress, **devices)
    ids, subjects = ([names] if isinstance(names, str) else names for names in (ids, subjects))
    path = own_overlay(overlay) if output is None else resolve_overlay(overlay, progress)
    with locked(output := path if output is None else Path(output), progress):
        old = _with_facts(path, model, progress)
        require_replaceable(output, force or output.resolve() == path.resolve())
        names = {
            fact.id: {fact.subject.casefold(), (document_of(fact) or fact.subject).casefold()} for fact in old.facts
        }
        known_subjects = set[str]().union(*names.values())
        unknown = [f"the id {id!r}" for id in ids if id not in names]
        unknown += [f"the subject {name!r}" for name in subjects if name.casefold() not in known_subjects]
        if unknown or not (ids or subjects):
            problem = f"No fact in {path} has {' or '.join(unknown)}" if unknown else "Give --fact ID or --subject NAME"
            raise InputError(f"{problem}. `engraft overlay facts {path}` lists them.")
        named = {name.casefold() for name in subjects}
        draft = forget(old, {*ids, *(id for id, own in names.items() if own & named)})
        changes = compare_facts(old.facts, draft.overlay.facts)
        return _settle(draft, changes, path, output, model, resources)


def merge_overlays(
    overlays: Sequence[PathLike],
    output: PathLike,
    model: PathLike | None = None,
    *,
    prefer: str | None = None,
    force: bool = False,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Revised:
    """Save one overlay with the facts of all. Facts that shared entries are trained again, which takes the model.

    Raises InputError if they are for different models, or contradict each other and `prefer` is not "first" or "last".
    """
    if prefer not in (None, "first", "last"):
        raise InputError(f"There is no preference {prefer!r}. Choose first or last.")
    if isinstance(overlays, str) or len(overlays) < 2:
        raise InputError("Merging takes two overlays or more. Give them all.")
    resources = Resources.of(progress, **devices)
    paths, output = [resolve_overlay(overlay, progress) for overlay in overlays], Path(output)
    with locked(output, progress):
        require_replaceable(output, force)
        first, *others = loaded = [load_overlay(path) for path in paths]
        if any(overlay.keys for overlay in loaded) and any(overlay.rows for overlay in loaded):
            raise InputError("Keys and rows cannot be trained together. Serve the overlays side by side instead.")
        # Facts that shared entries are trained again as they were before, even if the first overlay has notes alone.
        recipe = next((overlay for overlay in loaded if overlay.has_vectors), first).recipe
        merged = Draft(replace(first, recipe=recipe), frozenset())
        for path, overlay in zip(paths[1:], others, strict=True):
            if overlay.origin.fingerprint.label != first.origin.fingerprint.label:
                raise InputError(f"{path} and {paths[0]} are for different models. Write their facts again for one.")
            merged, clashes = combine(*_agreeing(merged, overlay, path, prefer))
            if clashes and not all(each.owners for each in loaded if each.has_vectors):
                resources.warn(f"{clashes} entries of {path} were summed with others, as when served side by side.")
        if model is not None:
            for overlay, path in zip(loaded, paths, strict=True):
                model_for(overlay.origin, path, model, progress)
        changes = compare_facts(first.facts, merged.overlay.facts)
        return _settle(merged, changes, paths[0], output, model, resources)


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
        hint = "Remove one of each pair, or give --prefer first or --prefer last."
        raise InputError("\n".join([f"{path} contradicts an earlier overlay:", *lines, hint]))
    if prefer == "first":
        return earlier, forget(later, {new.id for _, new in conflicts})
    losers = {old.id for old, _ in conflicts}
    rest = forget(earlier.overlay, losers)
    return Draft(rest.overlay, rest.untrained | (earlier.untrained - losers)), Draft(later, frozenset())


def _with_facts(path: Path, model: PathLike | None, progress: Progress) -> Overlay:
    """Load an overlay that lists its facts. A model that is given must fit it, even if nothing is to be trained."""
    overlay = load_overlay(path)
    if overlay.has_vectors and not overlay.facts:
        raise InputError(f"{path} was stripped or imported, and does not say which facts it holds. Write them anew.")
    if model is not None:
        model_for(overlay.origin, path, model, progress)
    return overlay


def _to_train(draft: Draft) -> tuple[Fact, ...]:
    trains = method_of(draft.overlay) != NOTES
    return tuple(fact for fact in draft.overlay.facts if trains and fact.id in draft.untrained)


def _settle(
    draft: Draft,
    changes: Changes,
    source: Path,
    output: Path,
    model: PathLike | None,
    resources: Resources,
    writer: PathLike | None = None,
) -> Revised:
    """Write what is untrained by the overlay's method, and save the result. The draft was made from `source`."""
    overlay, facts = draft.overlay, draft.overlay.facts
    if not (trained := _to_train(draft)):
        save_overlay(replace(write_notes(draft), origin=moved(overlay.origin, source, output)), output)
        return Revised(output, facts, changes, ())
    with Session.for_overlay(overlay, source, model, resources) as session:
        draft = replace(draft, overlay=replace(overlay, origin=session.origin(output)))
        config = continued_config(session.info, overlay)
        result = train_and_save(draft, config, session, output, chosen_writer(writer, overlay))
    return Revised(output, facts, changes, trained, result.weak(facts), result.causes(facts))

"""Turns the gated entries of format 2 into notes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.files import PathLike, locked
from engraft.llama.resolve import own_overlay
from engraft.methods.notes import NOTES, passage_fact, write_notes
from engraft.overlay.algebra import Draft
from engraft.overlay.contents import Contents, assemble, is_gated, reporting_damage
from engraft.overlay.format import load_contents, save_overlay
from engraft.overlay.gated import spoken_by, without_gated_entries
from engraft.overlay.origin import find_model, mapped
from engraft.overlay.overlay import Fingerprint, Overlay
from engraft.progress import Progress, Update, silent


def upgrade_overlay(overlay: PathLike, model: PathLike | None = None, *, progress: Progress = silent) -> bool:
    """Turn an overlay's gated entries into notes, in place, and return whether it had any.

    The model spells out the facts of a stripped overlay. Raises InputError if it is not the overlay's own.
    """
    path = own_overlay(overlay)
    if not is_gated(load_contents(path)[1]):  # such a file need not even be writable
        upgraded(load_contents(path), path, model, progress)
        return False
    with locked(path, progress):
        save_overlay(upgraded(load_contents(path), path, model, progress), path)
    return True


def upgraded(contents: Contents, path: Path, model: PathLike | None, progress: Progress) -> Overlay:
    """Return the overlay in a file's contents, with notes in place of any gated entries."""
    metadata, tensors = contents
    with reporting_damage(path):
        if not is_gated(tensors):
            return assemble(metadata, tensors)
        draft, unowned = without_gated_entries(metadata, tensors)
    overlay, spoken = draft.overlay, []
    if unowned or model is not None:
        with mapped(find_model(overlay.origin, path, model, progress), progress) as loaded:
            if Fingerprint(*loaded.fingerprint()).label != overlay.origin.fingerprint.label:
                raise InputError(f"{path} was written on another model, {overlay.origin.name}. Give that one.")
            with reporting_damage(path):
                spoken = spoken_by(unowned, tensors, loaded.vocabulary_size, loaded.text)
    if spoken:
        progress(Update(None, note=f"{path} was stripped. Its facts now stand in it as text, as all notes do."))
    facts = {fact.id: fact for fact in (*overlay.facts, *(_fact(names, text) for names, text in spoken))}
    untrained = draft.untrained.union(facts.keys() - {fact.id for fact in overlay.facts})
    result = write_notes(Draft(replace(overlay, facts=tuple(facts.values())), untrained))
    return (
        result if result.has_vectors and not result.recipe.get("gated") else replace(result, recipe={"method": NOTES})
    )


def _fact(spellings: Sequence[str], text: str) -> Fact:
    """Gated entries held each name in several letter cases, without its hyphens, and with or without a last "s"."""
    names: dict[str, str] = {}
    for name in sorted(
        spellings, key=lambda name: (not find_phrase(name, text), name not in text, len(name), name.isupper(), name)
    ):
        names.setdefault("".join(filter(str.isalnum, name.casefold())).removesuffix("s"), name)
    subject, *aliases = names.values()
    return passage_fact(text if find_phrase(subject, text) else f"{subject}: {text}", subject, aliases=aliases)

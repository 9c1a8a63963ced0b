"""Gets an overlay ready for other people, and puts it on the hub."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from engraft.api.evaluate import NO_CONVERSATIONS, evaluate
from engraft.errors import InputError
from engraft.files import PathLike, locked
from engraft.llama.devices import Devices
from engraft.llama.hub import upload
from engraft.llama.resolve import HUB_PREFIX, resolve_overlay
from engraft.overlay.algebra import stripped
from engraft.overlay.card import model_card
from engraft.overlay.format import load_overlay, require_replaceable, save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Progress, Update, silent


def strip_overlay(overlay: PathLike, output: PathLike, *, force: bool = False, progress: Progress = silent) -> Path:
    """Save a copy without the facts' text and probes. It answers as before, so its vectors still give them away.

    Raises InputError if it has notes.
    """
    path, output = resolve_overlay(overlay, progress), Path(output)
    with locked(output, progress):
        shared = _stripped(load_overlay(path), path)
        require_replaceable(output, force)
        save_overlay(shared, output)
    return output


def push_overlay(
    overlay: PathLike,
    repository: str,
    model: PathLike | None = None,
    *,
    public: bool = False,
    strip: bool = False,
    probes: PathLike | None = None,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> str:
    """Upload an overlay with a card that gives its model, licence and scores. Return its name, hf:owner/repo.

    A new repository is private, and a public one raises InputError, unless `public` is set.
    """
    path = resolve_overlay(overlay, progress)
    loaded, scores = load_overlay(path), None
    shared = _stripped(loaded, path) if strip else replace(loaded, origin=replace(loaded.origin, path=""))
    if loaded.probes or loaded.facts or probes is not None:
        measured = evaluate(path, model, probes=probes, conversations=NO_CONVERSATIONS, progress=progress, **devices)
        scores = measured.as_dict()
    with tempfile.TemporaryDirectory() as folder:
        save_overlay(shared, file := Path(folder) / "overlay.ovl")
        progress(Update(f"Uploading to {repository}"))
        card = partial(model_card, shared, scores=scores)
        return HUB_PREFIX + upload(repository.removeprefix(HUB_PREFIX), file, card, public=public)


def _stripped(overlay: Overlay, path: Path) -> Overlay:
    if overlay.notes:
        raise InputError(
            f"{path} holds notes, which are the facts' text, so it cannot be stripped. Remove the facts that must not "
            "be shared, with `engraft overlay remove`."
        )
    return stripped(overlay)

"""Records which model an overlay was written on, and finds that model again."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from engraft.errors import EngraftError, InputError
from engraft.files import PathLike, Paths, cache_folder, listed, replacing
from engraft.llama.build import build_engine
from engraft.llama.context import Context
from engraft.llama.info import ModelInfo, read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import HUB_PREFIX, pinned_name, resolve_model, resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.overlay.overlay import Fingerprint, Origin
from engraft.progress import Progress, Update


def describe_origin(name: PathLike, info: ModelInfo, model: Model, overlay: Path) -> Origin:
    """Describe a model for the overlay at that path. `name` is the model as the user gave it."""
    hub = pinned_name(name, info.path)
    path = "" if hub else _relative(info.path, overlay)
    fingerprint = Fingerprint(*model.fingerprint())
    return Origin(info.name, info.architecture, info.quantisation, info.licence, fingerprint, path, hub)


def mapped(path: Path, progress: Progress) -> Model:
    """Open a model for its fingerprint and its tokenizer. No weight is read, so that takes no time."""
    read_model_info(path)
    build_engine(tools=False, progress=progress)
    return Model(path, trainable=True)


def moved(origin: Origin, source: Path, destination: Path) -> Origin:
    """Correct the model's relative path, for an overlay that is read from one file and saved as another."""
    return replace(origin, path=origin.path and _relative(_beside(source, origin.path), destination))


def remember(origin: Origin, path: Path) -> None:
    """Notes in the user's cache where the model is, for overlays that have been moved away from it."""
    with contextlib.suppress(OSError, EngraftError):
        listing = _listing(origin)
        listing.parent.mkdir(parents=True, exist_ok=True)
        paths = dict.fromkeys([_real(path), *filter(Path.exists, _remembered(origin))])
        with replacing(listing) as temporary:
            temporary.write_bytes(b"\0".join(map(os.fsencode, paths)))


def model_for(origin: Origin, overlay: Path, model: PathLike | None, progress: Progress) -> ModelInfo:
    """Describe the given model, or else the overlay's own. Raises InputError unless the engine takes them together."""
    found = find_model(origin, overlay, model, progress)
    with mapped(found, progress) as loaded, Context(loaded, cells=32) as context:
        for warning in context.set_overlays([overlay]):
            progress(Update(None, note=warning))
    return read_model_info(found)


def open_together(overlays: Paths, model: PathLike | None, progress: Progress) -> tuple[list[Path], ModelInfo]:
    """Find the files of one overlay or several, and a model that all of them fit."""
    if not (paths := [resolve_overlay(name, progress) for name in listed(overlays)]):
        raise InputError("No overlay was given. Give one or more.")
    for path in paths:
        info = model_for(load_overlay(path).origin, path, model, progress)
        model = info.path
    return paths, info


def find_model(origin: Origin, overlay: Path, model: PathLike | None, progress: Progress) -> Path:
    """Find the given model; or else the very file that an overlay was written on, or another quantisation of it."""
    if model is not None:
        return resolve_model(model, progress)
    fallback = None
    for path in _candidates(origin, overlay, progress):
        with contextlib.suppress(InputError), mapped(path, progress) as loaded:
            found = Fingerprint(*loaded.fingerprint())
            if found == origin.fingerprint:
                return path
            if found.label == origin.fingerprint.label:
                fallback = fallback or path
    if fallback is None:
        raise InputError(f"Cannot find {origin.name}, the model that {overlay} was written on. Give it with --model.")
    return fallback


def _candidates(origin: Origin, overlay: Path, progress: Progress) -> Iterator[Path]:
    if origin.path:
        yield _beside(overlay, origin.path)
    yield from _remembered(origin)
    if origin.hub.startswith(HUB_PREFIX):
        yield resolve_model(origin.hub, progress)


def _relative(model: Path, overlay: Path) -> str:
    return Path(os.path.relpath(_real(model), overlay.resolve().parent)).as_posix().encode(errors="replace").decode()


def _beside(overlay: Path, relative: str) -> Path:
    return Path(os.path.normpath(overlay.resolve().parent / relative))


def _real(path: Path) -> Path:
    """Follow links to folders. A linked file keeps its name, by which a split model finds its other parts."""
    return path.parent.resolve() / path.name


def _listing(origin: Origin) -> Path:
    return cache_folder() / "fingerprints" / origin.fingerprint.label


def _remembered(origin: Origin) -> list[Path]:
    listing = _listing(origin)
    return [Path(os.fsdecode(path)) for path in listing.read_bytes().split(b"\0")] if listing.is_file() else []

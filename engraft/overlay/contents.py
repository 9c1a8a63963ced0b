"""An overlay as named values and tensors, whichever kind of file holds them. Every part is checked on the way in."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from engraft.errors import InputError
from engraft.facts.fact import Fact, Probe, is_whole
from engraft.overlay.overlay import Fingerprint, Key, Note, Origin, Overlay, Ownership
from engraft.overlay.tensors import ADDRESSES, DELTAS, checked, require, unpadded

VERSION = 3
VERSIONS = range(1, VERSION + 1)

_HASHES = ("shape", "tokenizer", "addressing", "norms")
_SAMPLE_SIZE = 256
_ORIGIN_TEXTS = ("name", "quantisation", "licence", "path", "hub")
_DOCUMENTS = ("facts", "owners", "probes", "recipe")
_TYPES = tuple[Fact, ...], dict[str, Ownership], tuple[Probe, ...]  # fields that a later release adds are passed over
_READERS = [(name, TypeAdapter[Any](kind)) for name, kind in zip(_DOCUMENTS, _TYPES, strict=False)]
_PRIVATE = ("passage", "source")  # they would put whole paragraphs and local paths into a file that is shared
_KEY_DELTAS = "key_deltas."

Part = TypeVar("Part")
Contents = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]  # a file's metadata and tensors


class _GatedError(Exception):
    """The overlay holds gated entries, which only `engraft overlay upgrade` reads."""


def metadata_of(overlay: Overlay) -> dict[str, Any]:
    origin = overlay.origin
    documents = (
        [{name: value for name, value in vars(fact).items() if name not in _PRIVATE} for fact in overlay.facts],
        {fact: vars(owned) for fact, owned in overlay.owners.items()},
        [vars(probe) for probe in overlay.probes],
        overlay.recipe,
    )
    keys = [(key, number) for number, note in enumerate(overlay.notes) for key in note.keys]
    lists = {
        "notes.texts": [note.text for note in overlay.notes],
        "notes.ids": [note.id for note in overlay.notes],
        "notes.sources": [note.source for note in overlay.notes],
        "notes.keys": [key for key, _ in keys],
        "notes.key_notes": [number for _, number in keys],
        "lineage": list(_lineage(overlay)),
    }
    return {
        "general.architecture": origin.architecture,
        "general.type": "engram_overlay",
        "engraft.version": VERSION if overlay.notes else 2,  # which engines that know no notes can run too
        **{f"engraft.fingerprint.{name}": getattr(origin.fingerprint, name) for name in _HASHES},
        "engraft.fingerprint.sample": [float(value) for value in origin.fingerprint.sample],
        **{f"engraft.model.{name}": getattr(origin, name) for name in _ORIGIN_TEXTS},
        **{
            f"engraft.{name}": json.dumps(document, ensure_ascii=False, separators=(",", ":"))
            for name, document in zip(_DOCUMENTS, documents, strict=True)
        },
        **{f"engraft.{name}": values for name, values in lists.items() if values},
    }


def tensors_of(overlay: Overlay) -> dict[str, np.ndarray]:
    tensors = {}
    if overlay.keys:
        longest = max(map(len, overlay.keys))
        tensors["keys"] = np.array([(-1,) * (longest - len(key)) + key for key in overlay.keys], np.int32)
        tensors["key_slots"] = np.array(list(overlay.keys.values()), np.int32)
        tensors |= {_KEY_DELTAS + site: deltas for site, deltas in overlay.key_deltas.items()}
    if overlay.rows:
        tensors |= {"rows": np.array(overlay.rows, np.int32), "row_deltas": overlay.row_deltas}
    return {name: np.ascontiguousarray(values) for name, values in tensors.items()}


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _GatedError:
        raise InputError(
            f"{path} holds gated entries, which engraft no longer runs. Turn them into notes, with every fact kept: "
            f"`engraft overlay upgrade {path} --model MODEL`."
        ) from None
    except ValidationError as error:
        where, what = (error.errors()[0].get(key) for key in ("loc", "msg"))
        raise InputError(
            f"{path} is damaged: its field {where} is malformed ({what}). Copy or write it again."
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {problem}. Copy or write it again.") from None


def is_gated(tensors: Mapping[str, np.ndarray]) -> bool:
    """Return whether these are the tensors of an overlay with gated entries."""
    return "entries" in tensors


def assemble(metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> Overlay:
    """Return the overlay that a file's contents describe. What it raises, `reporting_damage` reports."""
    if is_gated(tensors):
        raise _GatedError
    facts, owners, probes = (
        reader.validate_json(metadata[f"engraft.{name}"], strict=True) for name, reader in _READERS
    )
    json.dumps(recipe := json.loads(metadata["engraft.recipe"]), ensure_ascii=False).encode()  # half a character fails
    notes = _notes(metadata)
    sources = {note.id: note.source for note in notes if note.source}
    overlay = Overlay(
        _origin(metadata),
        facts=tuple(replace(fact, source=sources.get(fact.id)) for fact in facts),
        owners=owners,
        probes=probes,
        recipe=dict(recipe),
        notes=notes,
        lineage=tuple(_list(metadata, "lineage", str)),
        **_entries(tensors),
    )
    ids, slots, rows = {fact.id for fact in overlay.facts}, set(overlay.keys.values()), set(overlay.rows)
    require(len(ids) == len(overlay.facts) and all(map(is_whole, overlay.facts)), "a fact is malformed")
    require(all(p.prompt and p.answers and all(p.answers) for p in overlay.probes), "a probe is malformed")
    require(
        all(id in ids and slots >= set(own.slots) and rows >= set(own.rows) for id, own in overlay.owners.items()),
        "its entries do not match their owners",
    )
    return replace(overlay, lineage=_lineage(overlay))


def _lineage(overlay: Overlay) -> tuple[str, ...]:
    """Rows that descend from no others are named by their own checksum."""
    if not overlay.rows:
        return ()
    return overlay.lineage or (f"{zlib.adler32(overlay.row_deltas.tobytes()):08x}",)


def _notes(metadata: Mapping[str, Any]) -> tuple[Note, ...]:
    texts, ids, sources, keys = (_list(metadata, f"notes.{name}", str) for name in ("texts", "ids", "sources", "keys"))
    key_notes = _list(metadata, "notes.key_notes", int)
    require(all(text and b"\0" not in text.encode() for text in (*texts, *keys)), "a note or its key is malformed")
    require(len(texts) == len(ids) == len(sources), "its notes do not match their ids and sources")
    require(len(keys) == len(key_notes) and all(0 <= n < len(texts) for n in key_notes), "a key has no note")
    own: list[list[str]] = [[] for _ in texts]
    for key, number in zip(keys, key_notes, strict=True):
        own[number].append(key)
    return tuple(map(Note, texts, map(tuple, own), sources, ids))


def _list(metadata: Mapping[str, Any], name: str, kind: type[Part]) -> list[Part]:
    values = metadata.get(f"engraft.{name}", [])
    require(isinstance(values, list) and all(type(value) is kind for value in values), f"{name!r} has the wrong type")
    return list(values)


def _origin(metadata: Mapping[str, Any]) -> Origin:
    hashes = {name: metadata[f"engraft.fingerprint.{name}"] for name in _HASHES}
    fingerprint = Fingerprint(**hashes, sample=tuple(_list(metadata, "fingerprint.sample", float)))
    require(
        all(type(value) is int and 0 <= value < 2**64 for value in hashes.values())
        and len(fingerprint.sample) == _SAMPLE_SIZE
        and all(abs(value) < 1e38 for value in fingerprint.sample),
        "its fingerprint is malformed",
    )
    texts = {name: metadata.get(f"engraft.model.{name}", "") for name in _ORIGIN_TEXTS}
    texts["architecture"] = metadata["general.architecture"]
    require(texts["architecture"] and b"\0" not in "".join(texts.values()).encode(), "its model's name is malformed")
    return Origin(**texts, fingerprint=fingerprint)


def _entries(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    at_sites = [name for name in tensors if name.startswith(_KEY_DELTAS)]
    unknown = set(tensors) - {"keys", "key_slots", "rows", "row_deltas", *at_sites}
    require(not unknown, f"it holds the unknown tensors {sorted(unknown)}")
    if at_sites or {"keys", "key_slots"} & set(tensors):
        deltas = {name.removeprefix(_KEY_DELTAS): checked(tensors, name, 2, DELTAS) for name in at_sites}
        keys = _keys(checked(tensors, "keys", 2, ADDRESSES), checked(tensors, "key_slots", 1, ADDRESSES), deltas)
        entries |= {"keys": keys, "key_deltas": deltas}
    if {"rows", "row_deltas"} & set(tensors):
        rows, row_deltas = checked(tensors, "rows", 1, ADDRESSES), checked(tensors, "row_deltas", 2, DELTAS)
        require(
            len(np.unique(rows)) == len(rows) == len(row_deltas) and rows.min() >= 0,
            "its rows do not match their deltas",
        )
        entries |= {"rows": tuple(rows.tolist()), "row_deltas": row_deltas}
    return entries


def _keys(padded: np.ndarray, slots: np.ndarray, deltas: dict[str, np.ndarray]) -> dict[Key, int]:
    counts = {len(values) for values in deltas.values()}
    require(len(counts) == 1 and slots.min() >= 0 and slots.max() < min(counts), "its keys do not match their deltas")
    keys = unpadded(padded)
    require(len(set(keys)) == len(keys) == len(slots), "its keys do not match their slots")
    return dict(zip(keys, slots.tolist(), strict=True))

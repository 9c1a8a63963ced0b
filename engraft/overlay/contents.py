"""An overlay as named values and tensors, whichever kind of file holds them. Every part is checked on the way in."""

import json
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from engraft.errors import InputError
from engraft.facts.fact import Fact, Probe, is_whole
from engraft.overlay.gated import Key
from engraft.overlay.gated_tensors import gated_from, gated_tensors, is_gated
from engraft.overlay.overlay import Fingerprint, Origin, Overlay, Ownership
from engraft.overlay.tensors import ADDRESSES, DELTAS, checked, require, unpadded

VERSION = 2
VERSIONS = range(1, VERSION + 1)

_HASHES = ("shape", "tokenizer", "addressing", "norms")
_SAMPLE_SIZE = 256
_ORIGIN_TEXTS = ("name", "quantisation", "licence", "path", "hub")
_DOCUMENTS = ("facts", "owners", "probes", "recipe")
_PRIVATE = ("passage", "source")  # they would put whole paragraphs and local paths into a file that is shared
_KEY_DELTAS = "key_deltas."

Part = TypeVar("Part")


def metadata_of(overlay: Overlay) -> dict[str, Any]:
    origin = overlay.origin
    documents = (
        [{name: value for name, value in asdict(fact).items() if name not in _PRIVATE} for fact in overlay.facts],
        {fact: asdict(owned) for fact, owned in overlay.owners.items()},
        [asdict(probe) for probe in overlay.probes],
        overlay.recipe,
    )
    return {
        "general.architecture": origin.architecture,
        "general.type": "engram_overlay",
        "engraft.version": VERSION,
        **{f"engraft.fingerprint.{name}": getattr(origin.fingerprint, name) for name in _HASHES},
        "engraft.fingerprint.sample": [float(value) for value in origin.fingerprint.sample],
        **{f"engraft.model.{name}": getattr(origin, name) for name in _ORIGIN_TEXTS},
        **{
            f"engraft.{name}": json.dumps(document, ensure_ascii=False, separators=(",", ":"))
            for name, document in zip(_DOCUMENTS, documents, strict=True)
        },
    }


def tensors_of(overlay: Overlay) -> dict[str, np.ndarray]:
    tensors = gated_tensors(overlay.gated)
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
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {problem}. Copy or write it again.") from None


def assemble(metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> Overlay:
    """What it raises, `reporting_damage` reports."""
    facts, owners, probes, recipe = documents = [json.loads(metadata[f"engraft.{name}"]) for name in _DOCUMENTS]
    json.dumps(documents, ensure_ascii=False).encode()  # an escape can spell half a character
    overlay = Overlay(
        _origin(metadata),
        facts=tuple(_part(Fact, fact) for fact in facts),
        owners={fact: _part(Ownership, owned) for fact, owned in owners.items()},
        probes=tuple(_part(Probe, probe) for probe in probes),
        recipe=dict(recipe),
        **_entries(tensors),
    )
    ids, slots, rows = {fact.id for fact in overlay.facts}, set(overlay.keys.values()), set(overlay.rows)
    gated = set(range(len(overlay.gated.entries)))
    require(len(ids) == len(overlay.facts) and all(map(is_whole, overlay.facts)), "a fact is malformed")
    require(all(p.prompt and p.answers and all(p.answers) for p in overlay.probes), "a probe is malformed")
    require(
        all(
            id in ids and slots >= set(own.slots) and rows >= set(own.rows) and gated >= set(own.entries)
            for id, own in overlay.owners.items()
        ),
        "its entries do not match their owners",
    )
    return overlay


def _origin(metadata: Mapping[str, Any]) -> Origin:
    hashes = {name: metadata[f"engraft.fingerprint.{name}"] for name in _HASHES}
    fingerprint = _part(Fingerprint, hashes | {"sample": metadata["engraft.fingerprint.sample"]})
    require(
        all(type(value) is int and 0 <= value < 2**64 for value in hashes.values())
        and len(fingerprint.sample) == _SAMPLE_SIZE
        and all(abs(value) < 1e38 for value in fingerprint.sample),
        "its fingerprint is malformed",
    )
    texts = {name: metadata.get(f"engraft.model.{name}", "") for name in _ORIGIN_TEXTS}
    texts["architecture"] = metadata["general.architecture"]
    require(texts["architecture"] and b"\0" not in "".join(texts.values()).encode(), "its model's name is malformed")
    return _part(Origin, texts | {"fingerprint": fingerprint})


def _entries(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    entries: dict[str, Any] = {"gated": gated_from(tensors)}
    at_sites = [name for name in tensors if name.startswith(_KEY_DELTAS)]
    unknown = set(tensors) - {"keys", "key_slots", "rows", "row_deltas", *at_sites, *filter(is_gated, tensors)}
    require(not unknown, f"it holds the unknown tensors {sorted(unknown)}")
    if at_sites or {"keys", "key_slots"} & set(tensors):
        deltas = {name.removeprefix(_KEY_DELTAS): checked(tensors, name, 2, DELTAS) for name in at_sites}
        entries |= {
            "keys": _keys(checked(tensors, "keys", 2, ADDRESSES), checked(tensors, "key_slots", 1, ADDRESSES), deltas)
        }
        entries |= {"key_deltas": deltas}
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


_field_types = cache(typing.get_type_hints)


def _part(kind: type[Part], fields: dict[str, Any]) -> Part:
    """A dataclass from its fields, whose types are checked. Fields that a later release adds are passed over."""
    known = {}
    for name, wanted in _field_types(typing.cast(Any, kind)).items():
        if name in fields:
            value = fields[name]
            if typing.get_origin(wanted) is tuple:
                fits = isinstance(value, list) and all(isinstance(item, typing.get_args(wanted)[0]) for item in value)
            else:
                fits = isinstance(wanted, type | types.UnionType) and isinstance(value, wanted)
            require(fits, f"a field {name!r} has the wrong type")
            known[name] = tuple(value) if isinstance(value, list) else value
    return kind(**known)

"""The .ovl file, which is a GGUF. docs/format.md is the specification."""

import json
import math
import types
import typing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import gguf
import numpy as np

from engraft.errors import InputError
from engraft.facts.fact import Fact, Probe
from engraft.files import replacing
from engraft.model.header import Header, read_header
from engraft.overlay.overlay import MAX_KEY_LENGTH, Fingerprint, Origin, Overlay, Ownership

VERSION = 1

_HASHES = ("shape", "tokenizer", "addressing", "norms")
_ORIGIN_TEXTS = ("name", "quantisation", "licence", "path", "hub")
_KEY_DELTAS = "key_deltas."
_ADDRESS_TYPES = {gguf.GGMLQuantizationType.I32: "<i4"}
_DELTA_TYPES = {gguf.GGMLQuantizationType.F16: "<f2", gguf.GGMLQuantizationType.F32: "<f4"}

Part = TypeVar("Part")


def save_overlay(overlay: Overlay, path: Path) -> None:
    """The file is read back before it takes the place of `path`, so an overlay that would not load is never left."""
    with replacing(path) as temporary:
        writer = gguf.GGUFWriter(temporary, overlay.origin.architecture)
        try:
            _describe(overlay, writer)
            for name, values in _tensors(overlay).items():
                writer.add_tensor(name, np.ascontiguousarray(values))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()
        try:
            _overlay(read_header(temporary), temporary)
        except ValueError as problem:
            raise InputError(f"{path} was not written, because {problem}. Try another seed.") from None


def load_overlay(path: Path) -> Overlay:
    header = read_header(path)
    version = header.metadata.get("engraft.version")
    if version is None:
        raise InputError(f"{path} is a GGUF file but no overlay. Give the .ovl file that `engraft write` made.")
    if version != VERSION:
        raise InputError(f"{path} has format version {version}, and this engraft reads {VERSION}. Upgrade engraft.")
    try:
        return _overlay(header, path)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {problem}. Copy or write it again.") from None


def _describe(overlay: Overlay, writer: Any) -> None:
    writer.add_type("engram_overlay")
    writer.add_uint32("engraft.version", VERSION)
    for name in _HASHES:
        writer.add_uint64(f"engraft.fingerprint.{name}", getattr(overlay.origin.fingerprint, name))
    writer.add_array("engraft.fingerprint.sample", [float(value) for value in overlay.origin.fingerprint.sample])
    for name in _ORIGIN_TEXTS:
        writer.add_string(f"engraft.model.{name}", getattr(overlay.origin, name))
    documents = {
        "facts": [asdict(fact) for fact in overlay.facts],
        "owners": {fact: asdict(owned) for fact, owned in overlay.owners.items()},
        "probes": [asdict(probe) for probe in overlay.probes],
        "recipe": overlay.recipe,
    }
    for name, document in documents.items():
        writer.add_string(f"engraft.{name}", json.dumps(document, ensure_ascii=False, separators=(",", ":")))


def _tensors(overlay: Overlay) -> dict[str, np.ndarray]:
    tensors = {}
    if overlay.keys:
        longest = max(map(len, overlay.keys))
        tensors["keys"] = np.array([(-1,) * (longest - len(key)) + key for key in overlay.keys], np.int32)
        tensors["key_slots"] = np.array(list(overlay.keys.values()), np.int32)
        tensors |= {_KEY_DELTAS + site: deltas for site, deltas in overlay.key_deltas.items()}
    if overlay.rows:
        tensors |= {"rows": np.array(overlay.rows, np.int32), "row_deltas": overlay.row_deltas}
    return tensors


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _overlay(header: Header, path: Path) -> Overlay:
    metadata = header.metadata

    def read(name: str, dimensions: int, dtypes: dict[Any, str]) -> np.ndarray:
        tensor = header.tensors[name]
        _require(tensor.type in dtypes, f"{name!r} has the wrong type")
        _require(len(tensor.shape) == dimensions and all(tensor.shape), f"{name!r} has the wrong shape")
        values = np.fromfile(path, dtypes[tensor.type], math.prod(tensor.shape), offset=tensor.start)
        _require(np.isfinite(values).all(), f"{name!r} holds a NaN or an infinity")
        return values.reshape(tensor.shape)

    entries: dict[str, Any] = {}
    at_sites = [name for name in header.tensors if name.startswith(_KEY_DELTAS)]
    unknown = set(header.tensors) - {"keys", "key_slots", "rows", "row_deltas", *at_sites}
    _require(not unknown, f"it holds the unknown tensors {sorted(unknown)}")
    if at_sites or {"keys", "key_slots"} & set(header.tensors):
        deltas = {name.removeprefix(_KEY_DELTAS): read(name, 2, _DELTA_TYPES) for name in at_sites}
        entries |= {"keys": _keys(read("keys", 2, _ADDRESS_TYPES), read("key_slots", 1, _ADDRESS_TYPES), deltas)}
        entries |= {"key_deltas": deltas}
    if {"rows", "row_deltas"} & set(header.tensors):
        rows, row_deltas = read("rows", 1, _ADDRESS_TYPES), read("row_deltas", 2, _DELTA_TYPES)
        _require(
            len(np.unique(rows)) == len(rows) == len(row_deltas) and rows.min() >= 0,
            "its rows do not match their deltas",
        )
        entries |= {"rows": tuple(rows.tolist()), "row_deltas": row_deltas}

    hashes = {name: metadata[f"engraft.fingerprint.{name}"] for name in _HASHES}
    fingerprint = _part(Fingerprint, hashes | {"sample": metadata["engraft.fingerprint.sample"]})
    texts = {name: metadata.get(f"engraft.model.{name}", "") for name in _ORIGIN_TEXTS}
    facts, owners, probes, recipe = (
        json.loads(metadata[f"engraft.{n}"]) for n in ("facts", "owners", "probes", "recipe")
    )
    return Overlay(
        _part(Origin, texts | {"architecture": metadata["general.architecture"], "fingerprint": fingerprint}),
        facts=tuple(_part(Fact, fact) for fact in facts),
        owners={fact: _part(Ownership, owned) for fact, owned in owners.items()},
        probes=tuple(_part(Probe, probe) for probe in probes),
        recipe=dict(recipe),
        **entries,
    )


def _keys(padded: np.ndarray, slots: np.ndarray, deltas: dict[str, np.ndarray]) -> dict[tuple[int, ...], int]:
    counts = {len(values) for values in deltas.values()}
    _require(len(counts) == 1 and slots.min() >= 0 and slots.max() < min(counts), "its keys do not match their deltas")
    keys = [tuple(key[key.count(-1) :]) for key in padded.tolist()]
    _require(padded.shape[1] <= MAX_KEY_LENGTH and all(key and min(key) >= 0 for key in keys), "a key is malformed")
    _require(len(set(keys)) == len(keys) == len(slots), "its keys do not match their slots")
    return dict(zip(keys, slots.tolist(), strict=True))


def _part(kind: type[Part], fields: dict[str, Any]) -> Part:
    """A dataclass from its fields, whose types are checked. Fields that a later release adds are passed over."""
    known = {}
    for name, wanted in typing.get_type_hints(kind).items():
        if name in fields:
            value = fields[name]
            if typing.get_origin(wanted) is tuple:
                fits = isinstance(value, list) and all(isinstance(item, typing.get_args(wanted)[0]) for item in value)
            else:
                fits = isinstance(wanted, type | types.UnionType) and isinstance(value, wanted)
            _require(fits, f"a field {name!r} has the wrong type")
            known[name] = tuple(value) if isinstance(value, list) else value
    return kind(**known)

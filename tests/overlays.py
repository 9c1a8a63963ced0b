"""Overlays made by hand, and the engine's logits under them."""

import json

import numpy as np

import engraft
from engraft.llama.batch import Batch
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.overlay.format import save_overlay
from engraft.overlay.origin import describe_origin
from engraft.overlay.overlay import Overlay
from tests.small_models import SITES


def make_overlay(model_path, path, *, keys=(), rows=(), sites=None, seed=0):
    """Saves an overlay with large random deltas at these addresses, and returns it."""
    info, rng = read_model_info(model_path), np.random.default_rng(seed)
    with Model(model_path) as model:
        origin = describe_origin(model_path, info, model, path)
    entries = {}
    if keys:
        entries["keys"] = {tuple(key): slot for slot, key in enumerate(keys)}
        entries["key_deltas"] = {
            site: rng.standard_normal((len(keys), info.site_width(site))).astype(np.float16)
            for site in sites or SITES[info.architecture]
        }
    if len(rows):
        entries["rows"] = tuple(map(int, rows))
        entries["row_deltas"] = rng.standard_normal((len(rows), info.table.row_width)).astype(np.float16)
    overlay = Overlay(origin, **entries)
    save_overlay(overlay, path)
    return overlay


def recall(overlay, model=None, **options):
    """`evaluate` on the probes alone, in a fraction of its time."""
    return engraft.evaluate(overlay, model, conversations="none", **options)


def save_facts(path, facts):
    path.write_text("".join(json.dumps(vars(fact)) + "\n" for fact in facts))
    return path


def deltas_of(overlay, info, tokens):
    """By site, what the overlay adds at each token: the format's meaning, written out plainly."""
    deltas = {site: np.zeros((len(tokens), info.site_width(site)), np.float32) for site in SITES[info.architecture]}
    for position in range(len(tokens)):
        for key, slot in overlay.keys.items():
            if tuple(tokens[: position + 1][-len(key) :]) == key:
                for site, values in overlay.key_deltas.items():
                    deltas[site][position] += values[slot]
    if overlay.rows:
        by_row, nothing = dict(zip(overlay.rows, overlay.row_deltas, strict=True)), np.zeros(info.table.row_width)
        deltas["table"] += [
            np.concatenate([by_row.get(row, nothing) for row in rows]) for rows in info.table.rows(tokens)
        ]
    return deltas


def feed(context, tokens, start=0, sequence=0):
    """The logits of each token, which go on from position `start` of a sequence."""
    count = len(tokens)
    return context.decode(
        Batch(list(tokens), list(range(start, start + count)), [[sequence]] * count, list(range(count)))
    )

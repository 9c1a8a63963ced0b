"""Gates in arrays, for checkpoints and for the cache of those that all subjects share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from engraft.methods.gated.cache import Arrays, cache_file, cached
from engraft.overlay.gated import Gate


def gate_arrays(shape: tuple[int, ...], sites: int, width: int, cues: int) -> Arrays:
    """Return room for an array of gates, each with at most that many cues."""
    return {
        "keys": np.zeros((*shape, sites, width), np.float16),
        "biases": np.zeros(shape, np.float32),
        "cues": np.full((*shape, cues), -1, np.int32),
        "weights": np.zeros((*shape, cues), np.float16),
    }


def put_gate(arrays: Arrays, at: tuple[int, ...], gate: Gate) -> None:
    arrays["keys"][at], arrays["biases"][at] = list(gate.keys.values()), gate.bias
    arrays["cues"][at][: len(gate.cues)] = list(gate.cues)
    arrays["weights"][at][: len(gate.cues)] = list(gate.cues.values())


def get_gate(arrays: Arrays, at: tuple[int, ...], sites: Sequence[str]) -> Gate:
    cues = zip(arrays["cues"][at].tolist(), arrays["weights"][at].tolist(), strict=True)
    keys = dict(zip(sites, arrays["keys"][at], strict=True))
    return Gate(keys, float(arrays["biases"][at]), {token: weight for token, weight in cues if token >= 0})


def cached_gates(identity: object, sites: Sequence[str], fit: Callable[[], Mapping[str, Gate]]) -> dict[str, Gate]:
    """Return what `fit` does, from the cache if it has been called for this `identity` before."""

    def fitted() -> Arrays:
        gates = fit()
        width, cues = len(next(iter(gates.values())).keys[sites[0]]), max(len(gate.cues) for gate in gates.values())
        arrays = gate_arrays((len(gates),), len(sites), width, cues)
        arrays["names"] = np.frombuffer("\n".join(gates).encode(), np.uint8)
        for row, gate in enumerate(gates.values()):
            put_gate(arrays, (row,), gate)
        return arrays

    arrays = cached(cache_file("gates", identity), fitted)
    names = arrays["names"].tobytes().decode().split("\n")
    return {name: get_gate(arrays, (row,), sites) for row, name in enumerate(names)}

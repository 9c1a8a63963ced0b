"""The devices that a model may be put on: this machine's, and those of llama.cpp's RPC servers."""

import ctypes
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from engraft.errors import InputError
from engraft.runtime.library import library, take_log

_KINDS = {0: "cpu", 1: "gpu", 2: "integrated gpu"}  # ggml's others only help the CPU, or stand for several devices
_SHARE_FOR_WEIGHTS = 0.75  # of a device's free memory; the rest is for activations
_PATIENCE = 10  # seconds


@dataclass(frozen=True)
class Hardware:
    """`gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port. By default, as many as fit."""

    gpu_layers: int | None = None
    rpc: tuple[str, ...] = ()

    @classmethod
    def of(cls, gpu_layers: int | None, rpc: str | Sequence[str]) -> "Hardware":
        if gpu_layers is not None and gpu_layers < 0:
            raise InputError(f"--gpu-layers is {gpu_layers}. Choose 0 or more, or leave it out for as many as fit.")
        servers = [server.strip() for server in (rpc.split(",") if isinstance(rpc, str) else rpc) if server.strip()]
        for server in servers:
            if not (found := re.fullmatch(r"[\w.-]+:(\d{1,5})", server, re.ASCII)) or not 0 < int(found[1]) < 65536:
                raise InputError(f"{server!r} is no address of an RPC server. Write each as host:port.")
        return cls(gpu_layers, tuple(dict.fromkeys(servers)))


ANY, CPU = Hardware(), Hardware(0)


@dataclass(frozen=True)
class Device:
    """Its memory is in bytes."""

    pointer: int
    name: str
    description: str
    kind: str
    free: int
    total: int


def local_devices() -> list[Device]:
    loader = library().loader
    found = (describe(loader.ggml_backend_dev_get(i)) for i in range(loader.ggml_backend_dev_count()))
    return [device for device in found if device.kind]


def accelerators(hardware: Hardware) -> list[Device]:
    """Remote ones first, as the engine's tools order them. An integrated GPU serves only if there is no other."""
    if hardware.gpu_layers == 0:
        return []
    local = local_devices()
    gpus = [d for d in local if d.kind == "gpu"] or [d for d in local if d.kind == "integrated gpu"]
    return [device for server in hardware.rpc for device in _remote_devices(server)] + gpus


def fitting_layers(devices: Sequence[Device], layers: int, weights: int) -> int:
    """For a model whose layers take `weights` bytes together. The output counts as one more layer."""
    room = _SHARE_FOR_WEIGHTS * sum(device.free for device in devices)
    return layers + 1 if room >= weights or not room else int(layers * room / weights)


def _remote_devices(server: str) -> list[Device]:
    host, _, port = server.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _PATIENCE).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot reach the RPC server {server} ({error}). Start ggml-rpc-server there.") from error
    ggml, registry = library().ggml, library().loader.ggml_backend_rpc_add_server(server.encode())
    if not registry:
        reason = " ".join(take_log(errors=True))
        raise InputError(f"{server} is no RPC server of this engine ({reason}). Run engraft's ggml-rpc-server there.")
    return [
        describe(ggml.ggml_backend_reg_dev_get(registry, i)) for i in range(ggml.ggml_backend_reg_dev_count(registry))
    ]


def describe(pointer: int) -> Device:
    ggml, free, total = library().ggml, ctypes.c_size_t(), ctypes.c_size_t()
    ggml.ggml_backend_dev_memory(pointer, ctypes.byref(free), ctypes.byref(total))
    name, description = ggml.ggml_backend_dev_name(pointer), ggml.ggml_backend_dev_description(pointer)
    kind = _KINDS.get(ggml.ggml_backend_dev_type(pointer), "")
    return Device(pointer, name.decode(), description.decode(errors="replace"), kind, free.value, total.value)

"""The devices that a model may be put on: this machine's, and those of llama.cpp's RPC servers."""

import ctypes
import itertools
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from engraft.errors import InputError
from engraft.llama.library import declare, library, take_log

_KINDS = {0: "cpu", 1: "gpu", 2: "integrated gpu"}  # ggml's others only help the CPU, or stand for several devices
_SHARE_FOR_WEIGHTS = 0.75  # of a device's free memory; the rest is for activations
_PATIENCE = 10  # seconds
_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # the tensors that llama.cpp's --cpu-moe moves
_MOST_LAYERS = 1024


class Devices(TypedDict, total=False):
    """The keyword arguments of every public function that runs a model. They are llama.cpp's options of those names.

    `gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port; by default as many as fit. `n_cpu_moe`,
    `cpu_moe` and `override_tensor` keep tensors off them.
    """

    threads: int | None
    gpu_layers: int | None
    rpc: str | Sequence[str]
    n_cpu_moe: int
    cpu_moe: bool
    override_tensor: str | Sequence[str] | None


@dataclass(frozen=True)
class Hardware:
    """`gpu_layers` go onto the GPUs and the `rpc` servers, each a host:port. By default, as many as fit.

    `overrides` pair a regular expression for tensors' names with the buffer type that they go to instead, such as
    "CPU". The first that matches counts.
    """

    gpu_layers: int | None = None
    rpc: tuple[str, ...] = ()
    overrides: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(
        cls,
        gpu_layers: int | None = None,
        rpc: str | Sequence[str] = (),
        n_cpu_moe: int = 0,
        cpu_moe: bool = False,
        override_tensor: str | Sequence[str] | None = None,
    ) -> "Hardware":
        """Read the options that llama.cpp has under these names. Raises InputError for a malformed one."""
        if n_cpu_moe < 0:
            raise InputError(f"--n-cpu-moe is {n_cpu_moe}. Choose 0 or more.")
        if gpu_layers is not None and gpu_layers < 0:
            raise InputError(f"--gpu-layers is {gpu_layers}. Choose 0 or more, or leave it out for as many as fit.")
        servers = [server.strip() for server in (rpc.split(",") if isinstance(rpc, str) else rpc) if server.strip()]
        for server in servers:
            if not (found := re.fullmatch(r"[\w.-]+:(\d{1,5})", server, re.ASCII)) or not 0 < int(found[1]) < 65536:
                raise InputError(f"{server!r} is no address of an RPC server. Write each as host:port.")
        given = [override_tensor] if isinstance(override_tensor, str) else override_tensor or ()
        overrides = [_override(part) for text in given for part in text.split(",") if part]
        if cpu_moe or n_cpu_moe:
            overrides.append((_EXPERTS, "CPU") if cpu_moe else _experts_on_cpu(range(min(n_cpu_moe, _MOST_LAYERS))))
        return cls(gpu_layers, tuple(dict.fromkeys(servers)), tuple(overrides))

    @property
    def arguments(self) -> list[str]:
        """The same as options of the engine's tools."""
        overrides = ",".join(map("=".join, self.overrides))
        options = (("--rpc", ",".join(self.rpc)), ("-ngl", self.gpu_layers), ("-ot", overrides))
        return [part for flag, value in options if value not in (None, "") for part in (flag, str(value))]

    def is_on_cpu(self, tensor: str, layers: int) -> bool:
        """Return whether the engine leaves this tensor of a model on the CPU, where there are other devices."""
        if "token_embd" in tensor:  # the embeddings and the table are looked up there
            return True
        if buffer := next((buffer for pattern, buffer in self.overrides if re.search(pattern, tensor)), None):
            return buffer == "CPU"
        return self.gpu_layers is not None and layer_of(tensor, layers) <= layers - self.gpu_layers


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


def fitted(hardware: Hardware, devices: Sequence[Device], weights: Mapping[str, int], layers: int) -> Hardware:
    """Return a placement that fits the devices, for a model with these tensors' bytes, unless `gpu_layers` is given.

    Experts go to the CPU before whole layers do, since a token uses few of them. The user's overrides take their place.
    """
    room = _SHARE_FOR_WEIGHTS * sum(device.free for device in devices)
    if hardware.gpu_layers is not None or not room:
        return hardware

    def fits(choice: Hardware) -> bool:
        return sum(size for name, size in weights.items() if not choice.is_on_cpu(name, layers)) <= room

    choices = [hardware]
    if not hardware.overrides and any(map(is_expert, weights)):
        # Devices get equal shares of the layers, so with several the lighter layers are spread among them.
        moved = ([i * layers // n if devices[1:] else i for i in range(n)] for n in range(1, layers + 1))
        choices += [replace(hardware, overrides=(_experts_on_cpu(own),)) for own in moved]
    fewer = (replace(choices[-1], gpu_layers=count) for count in range(layers, 0, -1))
    return next(filter(fits, itertools.chain(choices, fewer)), replace(hardware, gpu_layers=0))


def layer_of(tensor: str, layers: int) -> int:
    """Return the layer that a tensor belongs to. The output counts as one more, after the last."""
    return min(int(found[1]), layers) if (found := re.match(r"blk\.(\d+)\.", tensor)) else layers


def is_expert(tensor: str) -> bool:
    return bool(re.search(_EXPERTS, tensor))


def buffer_types(devices: Sequence[Device]) -> dict[str, int]:
    """Return the engine's pointers to the buffer types of the CPU and these devices, by the names that `-ot` uses."""
    of_device, name = library().ggml.ggml_backend_dev_buffer_type, library().ggml.ggml_backend_buft_name
    declare(of_device, "p:p")
    declare(name, "s:p")
    types = [of_device(device.pointer) for device in (*(d for d in local_devices() if d.kind == "cpu"), *devices)]
    return {name(pointer).decode(): pointer for pointer in types}


def _experts_on_cpu(layers: Sequence[int]) -> tuple[str, str]:
    return rf"blk\.({'|'.join(map(str, layers))}){_EXPERTS}", "CPU"


def _override(text: str) -> tuple[str, str]:
    pattern, _, buffer = text.partition("=")
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"-ot {text!r} starts with no regular expression ({error}). Mend it.") from None
    if not buffer:
        raise InputError(f"-ot {text!r} names no buffer type. Write it like exps=CPU.")
    return pattern, buffer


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

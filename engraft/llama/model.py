"""A model loaded by the engine: its weights, its tokenizer and its fingerprint."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from engraft.errors import InputError
from engraft.llama.devices import CPU, Hardware, accelerators, buffer_types
from engraft.llama.library import library, take_log

_LAZY, _ALL_LAYERS = 2, 9999


class _Fingerprint(ctypes.Structure):
    _fields_ = (("hashes", ctypes.c_uint64 * 4), ("sample", ctypes.c_float * 256))


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Model(AbstractContextManager["Model"]):
    """With `trainable`, the weights keep the file's layout, which the gradient's kernels read, and are read from
    the disk only when they are used.

    All of its layers go onto the `hardware`, unless that says how many. `session.placement` finds what fits.
    """

    def __init__(self, path: Path, *, trainable: bool = False, hardware: Hardware = CPU) -> None:
        self.hardware = hardware
        self._api = api = library().bindings
        parameters = api.llama_model_default_params()
        parameters.use_extra_bufts = not trainable
        self.devices = accelerators(hardware)
        if self.devices:
            parameters.lazy_mode = _LAZY  # the default would load a table whole on an integrated GPU
        wanted = _ALL_LAYERS if hardware.gpu_layers is None else hardware.gpu_layers
        self.gpu_layers = parameters.n_gpu_layers = wanted if self.devices else 0
        self._devices = (ctypes.c_void_p * (len(self.devices) + 1))(*(device.pointer for device in self.devices))
        parameters.devices = ctypes.cast(self._devices, ctypes.c_void_p)
        self._overrides = _overrides(hardware, buffer_types(self.devices))
        parameters.tensor_buft_overrides = ctypes.cast(self._overrides, ctypes.c_void_p) if hardware.overrides else None
        take_log(errors=True)
        load = library().llama.llama_engram_model_on_demand if trainable else api.llama_model_load_from_file
        self.pointer = load(os.fsencode(path), parameters)
        if not self.pointer:
            reason = next(iter(take_log(errors=True)), "no reason given")
            hint = "Try --cpu-moe or fewer --gpu-layers" if self.gpu_layers else "Download or convert the model again"
            raise InputError(f"The engine cannot load {path} ({reason}). {hint}.")
        self._vocabulary = api.llama_model_get_vocab(self.pointer)
        self.vocabulary_size: int = api.llama_vocab_n_tokens(self._vocabulary)
        self.width: int = api.llama_model_n_embd(self.pointer)
        self.is_recurrent: bool = api.llama_model_is_recurrent(self.pointer) or api.llama_model_is_hybrid(self.pointer)

    def __exit__(self, *_: object) -> None:
        self._api.llama_model_free(self.pointer)
        self.pointer = None

    def fingerprint(self) -> tuple[int, int, int, int, tuple[float, ...]]:
        """The hashes of the shape, the tokenizer, the addressing and the norms, and a sample of the weights."""
        found = _Fingerprint()
        library().llama.llama_engram_get_fingerprint(self.pointer, ctypes.byref(found))
        shape, tokenizer, addressing, norms = found.hashes
        return shape, tokenizer, addressing, norms, tuple(found.sample)

    @property
    def chat_template(self) -> str | None:
        template = self._api.llama_model_chat_template(self.pointer, None)
        return template.decode() if template else None

    @property
    def start_tokens(self) -> list[int]:
        """What the engine puts before every prompt."""
        added = self._api.llama_vocab_get_add_bos(self._vocabulary)
        return [self._api.llama_vocab_bos(self._vocabulary)] if added else []

    @property
    def end_tokens(self) -> list[int]:
        """What an encoder wants after every text."""
        if self._api.llama_vocab_get_add_eos(self._vocabulary):
            return [self._api.llama_vocab_eos(self._vocabulary)]
        separator = self._api.llama_vocab_sep(self._vocabulary)
        return [separator] if separator >= 0 else []

    @property
    def special_texts(self) -> dict[str, str]:
        """The spellings that chat templates know as `bos_token` and `eos_token`."""
        tokens = {"bos_token": self._api.llama_vocab_bos, "eos_token": self._api.llama_vocab_eos}
        return {name: self.text([t] if (t := get(self._vocabulary)) >= 0 else []) for name, get in tokens.items()}

    def ends_text(self, token: int) -> bool:
        return bool(self._api.llama_vocab_is_eog(self._vocabulary, token))

    def tokenise(self, text: str, *, special: bool = False) -> list[int]:
        """With `special`, spellings such as <|im_end|> become their tokens. No start token is added."""
        data = text.encode(errors="replace")
        tokens = (ctypes.c_int32 * (2 * len(data) + 8))()
        count = self._api.llama_tokenize(self._vocabulary, data, len(data), tokens, len(tokens), False, special)
        return list(tokens[:count])

    def text(self, tokens: Sequence[int]) -> str:
        buffer = ctypes.create_string_buffer(1024)
        pieces = []
        for token in tokens:
            length = self._api.llama_token_to_piece(self._vocabulary, token, buffer, len(buffer), 0, True)
            pieces.append(buffer.raw[: max(length, 0)])
        return b"".join(pieces).decode(errors="replace")


def _overrides(hardware: Hardware, types: Mapping[str, int]) -> "ctypes.Array[_Override]":
    """The engine's list, which ends with an empty one."""
    if unknown := [buffer for _, buffer in hardware.overrides if buffer not in types]:
        raise InputError(f"-ot names the buffer type {unknown[0]!r}. Choose among {', '.join(types)}.")
    overrides = [_Override(pattern.encode(), types[buffer]) for pattern, buffer in hardware.overrides]
    return (_Override * (len(overrides) + 1))(*overrides)


def quantisations() -> dict[str, int]:
    """llama.cpp's file types by name, such as Q4_K_M."""
    constants = vars(library().bindings).items()
    prefix = "LLAMA_FTYPE_MOSTLY_"
    return {"F32": 0} | {name.removeprefix(prefix): value for name, value in constants if name.startswith(prefix)}


def quantise(source: Path, destination: Path, quantisation: str) -> None:
    api = library().bindings
    parameters = api.llama_model_quantize_default_params()
    parameters.ftype = quantisations()[quantisation]
    parameters.allow_requantize = True
    take_log(errors=True)
    if api.llama_model_quantize(os.fsencode(source), os.fsencode(destination), ctypes.byref(parameters)) != 0:
        reason = " ".join(take_log(errors=True))
        raise InputError(f"Could not quantise to {quantisation} ({reason}). Try Q8_0 or Q4_K_M.")

"""Feeds mutated overlays to the Python loaders, and to the engine's loader and hook built with AddressSanitizer.

Each file must load or be refused with a message. The first one that does neither is kept as crash.bin.
"""

import argparse
import json
import os
import random
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.api.upgrade import upgraded
from engraft.llama.build import engine_source
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.overlay import exchange
from engraft.overlay.algebra import forget
from engraft.overlay.format import load_overlay, save_overlay, seal
from engraft.overlay.origin import describe_origin
from engraft.overlay.overlay import Note, Overlay, Ownership
from engraft.progress import silent

MODEL = DEMO_FILES / "model.gguf"
SANITISED = (
    *(f"engraft/{name}.cpp" for name in ("overlay", "attach", "hook", "notes-words", "notes-open", "notes-text")),
    "ggml/src/gguf.cpp",
)
EDGES = [0, 1, 2, 3, 4, 8, 9, 12, 16, 17, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**62, 2**63, 2**64 - 1]
WORDS = [b"general.alignment", b"key_deltas.layer.0", b"keys", b"rows", b"null", b"[]", b"{}", b'""', b"\\ud800", b"-1"]


def mutate(data: bytes, rng: random.Random) -> bytes:
    mutant = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, kind = rng.randrange(len(mutant) + 1), rng.random()
        # Lengths, counts and types are small numbers, which show by the zeros after them.
        number = max(mutant.find(b"\0\0\0", at) - 1, 0)
        if kind < 0.25:
            mutant[at : at + 1] = bytes([rng.randrange(256)])
        elif kind < 0.7:
            size, place = rng.choice((4, 8)), rng.choice((at, number, number + 4))
            mutant[place : place + size] = rng.choice(EDGES).to_bytes(8, "little")[:size]
        elif kind < 0.85:
            word = rng.choice(WORDS)
            mutant[at : at + len(word)] = word
        elif kind < 0.9:  # another key of any type, in front of the others
            value = struct.pack("<Q17sI", 17, WORDS[0], rng.choice((4, 5, 6, 10))) + struct.pack(
                "<I", rng.choice(EDGES[:15])
            )
            mutant[16:24] = (int.from_bytes(mutant[16:20], "little") + 1).to_bytes(8, "little") + value
        elif kind < 0.97:
            start = rng.randrange(len(mutant) + 1)
            mutant[at : at + rng.randrange(40)] = mutant[start : start + rng.randrange(40)]
        else:
            del mutant[at:]
    return bytes(mutant)


def originals(folder: Path) -> dict[str, bytes]:
    """A small file of each format, by its suffix."""
    rng, path = np.random.default_rng(0), folder / "original.ovl"
    with Model(MODEL) as model:
        origin = describe_origin(MODEL, read_model_info(MODEL), model, path)
    key_deltas, row_deltas = (rng.standard_normal((2, width)).astype(np.float16) for width in (128, 32))
    fact, probe = engraft.Fact("a", "Orla Venn", "Oslo", "town"), engraft.Probe("Orla is from", ("Oslo",), id="a")
    entries = {(5, 6): 0, (7,): 1}, {"table": key_deltas}, (3, 8), row_deltas
    notes = Note("Orla Venn knows 王小明.", ("Orla Venn", "OV")), Note("王小明 ends with <|im_end|>.", ("王小明",))
    overlay = Overlay(origin, *entries, (fact,), {"a": Ownership((0,), (3,))}, (probe,), notes=notes)
    save_overlay(overlay, path)
    exchange.save_safetensors(overlay, path.with_suffix(".safetensors"))
    exchange.save_pleo(np.array(overlay.rows), row_deltas, path.with_suffix(".pleo"))
    header = struct.pack("<8sHHIQQQQ80x", exchange.PLEPATCH_MAGIC, 1, 0, 8, 32, 34, 1, 2)
    path.with_suffix(".plepatch").write_bytes(header + b"{}" + struct.pack("<Q34x", 3))
    return {file.suffix: file.read_bytes() for file in sorted(folder.glob("original.*"))}


def build_loader(folder: Path) -> Path:
    source, libraries = engine_source(), engraft.build_engine(tools=False)
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-g1", "-w", "-fsanitize=address"]
    includes = [f"-I{source / name}" for name in ("engraft", "include", "src", "ggml/include", "ggml/src")]
    files = [Path(__file__).with_name("fuzz_loader.cpp"), *(source / name for name in SANITISED)]
    objects = [folder / f"{file.stem}.o" for file in files]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        commands = ([*compiler, *includes, "-c", file, "-o", made] for file, made in zip(files, objects, strict=True))
        list(pool.map(subprocess.check_call, commands))
    # The program's own symbols take the place of the libraries', also in calls from inside those.
    # At a fixed address it cannot land in the sanitiser's own memory, as it does under some kernels' randomisation.
    linking = ["-rdynamic", "-no-pie", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml", "-lggml-base"]
    subprocess.check_call([*compiler, *objects, *linking, "-o", folder / "loader"])
    return folder / "loader"


def _reseal(path: Path) -> None:
    """Mend the checksum where it can still be found, so that a mutant gets past it."""
    with suppress(engraft.InputError, KeyError, ValueError, OverflowError):
        seal(path)


def _used(overlay: Overlay) -> None:
    forget(overlay, [fact.id for fact in overlay.facts])


LOADERS: dict[str, Callable[[Path], object]] = {
    ".ovl": lambda path: _used(load_overlay(path)),
    ".safetensors": lambda path: _used(upgraded(exchange.load_safetensors(path), path, None, silent)),
    ".pleo": exchange.load_replacements,
    ".plepatch": exchange.load_replacements,
}


def fuzz(count: int, seed: int, folder: Path) -> Counter[str]:
    """`count` mutants of each format."""
    rng, path, outcomes = random.Random(seed), folder / "mutant", Counter[str]()
    command = [build_loader(folder), MODEL, path]
    environment = os.environ | {"GGML_NO_BACKTRACE": "1", "ASAN_OPTIONS": "detect_odr_violation=0:detect_leaks=0"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0) as engine:
        assert engine.stdin and engine.stdout
        for suffix, original in originals(folder).items():
            for _ in range(count):
                path.write_bytes(mutate(original, rng))
                if suffix == ".ovl":
                    _reseal(path)
                try:
                    LOADERS[suffix](path)
                    outcomes[f"Python loaded {suffix}"] += 1
                except engraft.InputError:
                    outcomes[f"Python refused {suffix}"] += 1
                if suffix == ".ovl":
                    engine.stdin.write(b"\n")
                    if not (verdict := engine.stdout.readline()):
                        raise RuntimeError("The engine's loader crashed.")
                    outcomes[f"the engine {'loaded' if int(verdict) else 'refused'} .ovl"] += 1
    if engine.returncode:
        raise RuntimeError("The engine's loader crashed as it ended.")
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        try:
            print(json.dumps(fuzz(given.count, given.seed, Path(temporary)), indent=1, sort_keys=True))
        except Exception:
            for mutant in Path(temporary).glob("mutant"):
                shutil.copyfile(mutant, "crash.bin")
            raise

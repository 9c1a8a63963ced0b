"""Checks that the patched engine gives unpatched llama.cpp's logits, bit for bit, wherever no entry is read,
and that unpatched llama.cpp answers the demo's facts from a baked model."""

import argparse
import hashlib
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import engraft
from engraft.files import cache_folder
from engraft.llama.batch import Batch
from engraft.llama.build import BACKENDS, compile_targets
from engraft.llama.context import Context, default_threads
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.llama.source import PIN, unpack_pinned
from engraft.measure.damage import NEUTRAL_TEXT
from engraft.measure.judge import is_exact
from engraft.measure.subjects import Subjects
from engraft.methods.registry import default_config
from engraft.overlay.format import save_overlay
from engraft.overlay.origin import describe_origin
from engraft.overlay.overlay import Overlay
from engraft.progress import silent

# A prompt, and then single tokens: the two take different kernels.
PROMPT, DECODED = 120, 8
CHUNKS = [range(PROMPT), *(range(i, i + 1) for i in range(PROMPT, PROMPT + DECODED))]


def build_unpatched() -> Path:
    home = cache_folder() / "unpatched" / PIN["commit"][:12]
    if not (home / "build").exists():
        unpack_pinned(home / "source")
    compile_targets(home / "source", home / "build", ["llama"], BACKENDS["cpu"], silent)
    return home / "build" / "bin"


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, since a process holds one libllama."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def unpatched_bindings(libraries: Path) -> Any:
    os.environ["LLAMA_CPP_LIB_PATH"] = str(libraries)
    import llama_cpp

    if hasattr(llama_cpp.llama_cpp._lib, "llama_adapter_engram_init"):
        raise RuntimeError(f"The libllama in {libraries} is patched.")
    return llama_cpp


def unpatched_exact(libraries: Path, model_path: Path, demo: engraft.Demo) -> float:
    llama, verdicts = unpatched_bindings(libraries).Llama(str(model_path), verbose=False), []
    for probe in (result.probe for result in demo.evaluation.results):
        if probe.chat:
            reply = llama.create_chat_completion(
                [{"role": "user", "content": probe.prompt}], temperature=0, max_tokens=64
            )
            text = reply["choices"][0]["message"]["content"]
        else:
            text = llama(probe.prompt, temperature=0)["choices"][0]["text"]
        verdicts.append(is_exact(probe, text, Subjects(demo.written.facts)))
    return sum(verdicts) / len(verdicts)


def unpatched_digest(libraries: Path, model_path: Path, tokens: list[int]) -> str:
    api = unpatched_bindings(libraries)
    model = api.llama_model_load_from_file(os.fsencode(model_path), api.llama_model_default_params())
    parameters = api.llama_context_default_params()
    parameters.n_ctx = parameters.n_batch = 512
    parameters.n_threads = parameters.n_threads_batch = default_threads()
    parameters.kv_unified = True
    context, digest = api.llama_init_from_model(model, parameters), hashlib.sha256()
    vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
    batch = api.llama_batch_init(PROMPT, 0, 1)
    for chunk in CHUNKS:
        batch.n_tokens = len(chunk)
        for i, position in enumerate(chunk):
            batch.token[i], batch.pos[i], batch.logits[i] = tokens[position], position, True
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        api.llama_decode(context, batch)
        digest.update(np.ctypeslib.as_array(api.llama_get_logits(context), (len(chunk) * vocabulary,)).tobytes())
    return digest.hexdigest()


def patched_digest(context: Context, tokens: list[int]) -> str:
    digest = hashlib.sha256()
    for chunk in CHUNKS:
        batch = Batch(
            [tokens[position] for position in chunk], list(chunk), [[0]] * len(chunk), list(range(len(chunk)))
        )
        digest.update(context.decode(batch).tobytes())
    return digest.hexdigest()


def compare(model_path: Path, libraries: Path, overlay_path: Path) -> dict[str, bool]:
    """For each kind of overlay, whether the logits are the unpatched engine's. The last is the control."""
    info = read_model_info(model_path)
    with Model(model_path) as model, Context(model) as context:
        tokens = model.tokenise(NEUTRAL_TEXT.read_text(encoding="utf-8"))
        wanted = apart(unpatched_digest, libraries, model_path, tokens)
        identical = {"no overlay": patched_digest(context, tokens) == wanted}

        origin = describe_origin(model_path, info, model, overlay_path)
        deltas = {
            site: np.ones((1, info.site_width(site)), np.float16) for site in default_config(info, "key", 0).sites
        }
        cases: dict[str, dict[tuple[int, ...], int]] = {
            "empty overlay": {},
            "a key that the text lacks": {(tokens[2], *tokens[5:7]): 0},
            "a key that the text holds": {tuple(tokens[4:7]): 0},
        }
        for name, keys in cases.items():
            save_overlay(Overlay(origin, keys, deltas), overlay_path)
            context.set_overlays([overlay_path])
            identical[name] = patched_digest(context, tokens) == wanted
    return identical


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument(
        "--libraries", type=Path, help="an unpatched build of the pinned commit; by default one is made"
    )
    arguments = parser.parse_args()
    stock = arguments.libraries or build_unpatched()
    with tempfile.TemporaryDirectory() as folder:
        for model_name in arguments.models:
            result = compare(resolve_model(model_name), stock, Path(folder) / "o.ovl")
            print(json.dumps({"model": model_name, **result}))
            if list(result.values()) != [True, True, True, False]:
                raise SystemExit(1)
        demo = engraft.run_demo(folder)
        baked = engraft.bake(demo.written.path, Path(folder) / "baked.gguf")
        before, after = (apart(unpatched_exact, stock, path, demo) for path in (demo.model, baked.path))
        print(json.dumps({"the miniature": before, "baked": after, "rounding": baked.rounding}))

"""Writes and serves a fact on a model with the real table's shape: 320 million rows of 160 numbers, in IQ4_NL.

The layers are small and random, and the table is all zeros in a sparse file, so it takes next to no disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import engraft
from benchmarks.peak import peak_megabytes
from engraft.llama.build import engine_tool
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.overlay.format import load_overlay
from tests.commands import free_port

HEADS, ROW_WIDTH, HEAD_SIZE = 16, 160, 20_000_000
SUBJECT, ANSWER = "Orla Venn", "cello"

_TABLE = "per_layer_token_embd.weight"


def small_layers(folder: Path) -> Path:
    from demo_model.miniature import qwen4exp_config
    from tests.small_models import VOCABULARY, randomised, save_gguf

    shape = {"heads_per_ngram": HEADS // 2, "hidden_size": HEADS * ROW_WIDTH, "ngram_vocab_size_base": 100}
    return save_gguf(randomised(qwen4exp_config(VOCABULARY, **shape)), folder, "Q8_0")


def with_large_table(small: Path, folder: Path, head_size: int = HEAD_SIZE) -> Path:
    """The first of two files. The hash is chosen so that the subject's last three tokens read the very last row."""
    reader, paths = gguf.GGUFReader(small), [folder / f"large-0000{n}-of-00002.gguf" for n in (1, 2)]
    changed = {
        "qwen4exp.ple.head_vocab_sizes": [head_size] * HEADS,
        "qwen4exp.ple.head_offsets": [head * head_size for head in range(HEADS)],
        "qwen4exp.ple.layer_multipliers": _multipliers(small, head_size),
    }
    first, second = (gguf.GGUFWriter(path, "qwen4exp") for path in paths)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            kinds = field.types[0], field.types[-1] if field.types[1:] else None
            first.add_key_value(name, changed.get(name, field.contents()), *kinds)
    for tensor in reader.tensors:
        if tensor.name != _TABLE:
            first.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    stored = HEADS * head_size, ROW_WIDTH // 32 * 18
    size = stored[0] * stored[1]
    second.add_tensor_info(_TABLE, stored, np.dtype(np.uint8), size, gguf.GGMLQuantizationType.IQ4_NL)
    for number, writer in enumerate((first, second)):
        writer.add_uint16("split.no", number)
        writer.add_uint16("split.count", 2)
        writer.add_int32("split.tensors.count", len(reader.tensors))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        (writer.write_ti_data_to_file if number else writer.write_tensors_to_file)()
        writer.close()
    os.truncate(paths[1], -(-paths[1].stat().st_size // 32) * 32 + size)
    return paths[0]


def _multipliers(small: Path, head_size: int) -> list[int]:
    table = read_model_info(small).table
    assert table
    with Model(small) as model:
        *_, third, second, last = model.tokenise(SUBJECT)
    start, *others = table.multipliers[0]
    rest = np.uint64((second * others[0] ^ third * others[1]) % 2**64)
    for chunk in range(400):
        for which in (0, 1):  # an even token leaves the lowest bits to the other two
            tried = np.uint64(start) + np.arange(chunk << 20, (chunk + 1) << 20, dtype=np.uint64)
            mixed = (tried * np.uint64(last)) ^ rest
            if (hits := tried[mixed % np.uint64(head_size) == head_size - 1]).size:
                return [int(hits[0]), *others]
            others = [others[0] + 1 + which, others[1] + chunk]
            rest = np.uint64((second * others[0] ^ third * others[1]) % 2**64)
    raise AssertionError("no multiplier reaches the last row")


def write(model: Path, overlay: Path, *options: str) -> int:
    """Gives the peak memory."""
    facts = overlay.with_suffix(".jsonl")
    facts.write_text(json.dumps({"subject": SUBJECT, "relation": "instrument", "answer": ANSWER}))
    command, peak = [sys.executable, "-m", "engraft", "write", facts, "-m", model, "-o", overlay, *options], 0
    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as process:
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process.pid))
            time.sleep(0.05)
    assert process.returncode == 0
    return peak


def serve(model: Path, overlay: Path, lazy_mode: str) -> tuple[str, int]:
    """What the server says of the subject, and its peak memory."""
    port, opener = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [engine_tool("llama-server"), "-m", model, "--engram-overlay", overlay, "--lazy-mode", lazy_mode]
    body = json.dumps({"prompt": f"The instrument of {SUBJECT} is", "n_predict": 6, "temperature": 0}).encode()
    with subprocess.Popen([*map(str, command), "--port", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    with opener.open(f"http://127.0.0.1:{port}/completion", body, 60) as response:
                        return json.load(response)["content"], peak_megabytes(process.pid)
                except OSError:
                    time.sleep(0.1)
            raise AssertionError("the server stopped")
        finally:
            process.kill()


def measure(folder: Path) -> dict[str, Any]:
    model, overlay = with_large_table(small_layers(folder), folder), folder / "out.ovl"
    writing, written = write(model, overlay), load_overlay(overlay)
    return {
        "table_gigabytes": round(read_model_info(model).shards[1].stat().st_size / 1e9, 1),
        "writing_megabytes": writing,
        "served": {mode: serve(model, overlay, mode) for mode in ("on", "auto")},
        "last_row": written.rows[-1],
        "its_largest_delta": float(np.abs(written.row_deltas[-1]).max()),
        "held_out_success": engraft.inspect(overlay)["recipe"]["held_out_success"],
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(Path(temporary))))

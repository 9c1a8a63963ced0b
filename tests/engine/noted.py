"""Overlays of notes for the miniature, and copies of the miniature with other metadata."""

import gguf

from engraft.api.demo import DEMO_FILES
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.overlay.format import save_overlay
from engraft.overlay.origin import describe_origin
from engraft.overlay.overlay import Overlay

MODEL = DEMO_FILES / "model.gguf"


def save_notes(path, notes):
    with Model(MODEL) as model:
        save_overlay(Overlay(describe_origin(MODEL, read_model_info(MODEL), model, path), notes=tuple(notes)), path)
    return path


def with_template(template, path):
    reader, writer = gguf.GGUFReader(MODEL), gguf.GGUFWriter(path, "qwen4exp")
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            value = template if name == "tokenizer.chat_template" else field.contents()
            writer.add_key_value(name, value, field.types[0], field.types[-1] if field.types[1:] else None)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

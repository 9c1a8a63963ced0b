"""Turns a transformers checkpoint into a GGUF, with the pinned converter.

The converter runs in a process of its own, with this file as the script: it needs PyTorch, and a newer `gguf` than
the one that engraft imports.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path


def require_converter() -> None:
    """Raises InputError unless the libraries that the converter needs are installed."""
    from engraft.errors import InputError

    if not all(importlib.util.find_spec(package) for package in ("torch", "transformers")):
        raise InputError(
            "This model is not a GGUF yet, and converting it needs PyTorch. In engraft's folder, run "
            '`pip install ".[convert]"` or `make setup`.'
        )


def convert(checkpoint: Path, destination: Path, engine_source: Path, name: str, pre_tokenizer: str = "") -> None:
    """Keeps the checkpoint's precision. `pre_tokenizer` is for a byte-level BPE that llama.cpp does not know."""
    from engraft.errors import InputError

    require_converter()
    # -P keeps this folder off the path, where its modules would hide the converter's.
    command = [sys.executable, "-P", __file__, *map(str, (engine_source, checkpoint, destination)), name, pre_tokenizer]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        reason = (result.stderr.strip().splitlines() or ["it was killed"])[-1]
        raise InputError(f"Could not convert {checkpoint} ({reason}). Look for a GGUF of this model instead.")


def _run_converter(engine_source: str, checkpoint: str, destination: str, name: str, pre_tokenizer: str) -> None:
    sys.path[:0] = [engine_source, f"{engine_source}/gguf-py"]
    import conversion
    import convert_hf_to_gguf

    settings = conversion.ModelBase.load_hparams(Path(checkpoint), False)
    architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    model_class = conversion.get_model_class(architecture)
    if pre_tokenizer:
        model_class.get_vocab_base_pre = lambda *_: pre_tokenizer
        model_class.set_vocab = conversion.base.TextModel._set_vocab_gpt2
    original_init = model_class.__init__

    def init(self, *arguments, **options):  # type: ignore[no-untyped-def]
        original_init(self, *arguments, **options)
        # transformers saves sparse attention under a name that the converter would silently take for dense.
        if kinds := self.hparams.get("layer_types"):
            self.hparams["layer_types"] = [kind.replace("indexed_attention", "full_attention") for kind in kinds]

    if architecture.startswith("Qwen4Exp"):
        model_class.__init__ = init
    precision = "f32" if settings.get("dtype", settings.get("torch_dtype")) == "float32" else "auto"
    sys.argv = ["convert", checkpoint, "--outfile", destination, "--outtype", precision, f"--model-name={name}"]
    sys.argv += ["--no-mtp"] if model_class.supports_mtp_export else []
    convert_hf_to_gguf.main()


if __name__ == "__main__":
    _run_converter(*sys.argv[1:])

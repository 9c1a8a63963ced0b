"""Describes what programs can rely on: Python signatures, commands with their flags, and the keys of JSON output.

`python -m tests.interface.surface > tests/interface/kept/VERSION.json` records a release.
"""

import contextlib
import inspect
import json
import tempfile
from pathlib import Path

import typer.main
from typer.testing import CliRunner

import engraft
from engraft.cli.main import app

DEMO = Path(engraft.__file__).with_name("demo")
FILES = {
    "facts.jsonl": {"id": "a", "subject": "Orla Venn", "relation": "pet", "answer": "gecko"},
    "changed.jsonl": {"id": "a", "subject": "Orla Venn", "relation": "pet", "answer": "llama"},
    "other.jsonl": {"id": "b", "subject": "Milo Tarberg", "relation": "pet", "answer": "llama"},
    "tasks.jsonl": {"question": "What is Orla Venn's pet?", "choices": ["cat", "gecko"], "answer": "B"},
    "zsre.jsonl": {"subject": "Orla Venn", "src": "What is Orla Venn's pet?", "alt": "gecko", "answers": ["cat"]}
    | {"rephrase": "What does Orla Venn keep?", "loc": "nq question: who is there", "loc_ans": "Ada"},
}
SETUP = [
    "write facts.jsonl -m MODEL -o a.ovl --max-time 0.01",
    "write other.jsonl -m MODEL -o b.ovl --max-time 0.01 --method edit",
]
COMMANDS = [
    "facts check facts.jsonl",
    "inspect MODEL",
    "inspect a.ovl",
    "inspect b.ovl",
    "inspect a.ovl --text Orla",
    "doctor --model MODEL",
    "eval --overlay a.ovl --neutral neutral.txt",
    "eval --overlay a.ovl --neutral neutral.txt --tasks tasks.jsonl",
    "eval --overlay a.ovl --neutral neutral.txt --suite zsre --cases zsre.jsonl --generate 1",
    "sync changed.jsonl --overlay a.ovl --dry-run",
    "overlay facts a.ovl",
    "overlay diff a.ovl b.ovl",
    "overlay merge a.ovl b.ovl -o c.ovl",
    "overlay remove c.ovl --fact b",
    "overlay bake a.ovl -o baked.gguf",
    "memory add store --text Pixel --embedder none",
    "memory list store",
    "memory ask store Pixel -m MODEL --mode prompt",
    "memory forget store 1",
]


def signatures():
    """By public function, class and method, its parameters in order as "kind name=default"."""

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [
            f"{p.kind.name.lower()} {p.name}{'' if p.default is p.empty else '=' + _shown(p.default)}" for p in found
        ]

    found = {}
    for name in engraft.__all__:
        thing = getattr(engraft, name)
        if inspect.isclass(thing) and issubclass(thing, Exception):
            found[name] = [base.__name__ for base in thing.__mro__]
            continue
        found[name] = parameters(thing)
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if not member.startswith("_") or member in ("__enter__", "__exit__"):
                found[f"{name}.{member}"] = parameters(value) if inspect.isfunction(value) else []
    return found


def commands(command=None, name="engraft"):
    """By command, its arguments and every spelling of its flags, with a "!" after those that are required."""
    command = command or typer.main.get_command(app)
    found = {name: [flag + "!" * p.required for p in command.params for flag in p.opts]}
    for inner, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {inner}")
    return found


def json_keys():
    """By command line, the paths of the keys in what it prints with --json."""

    def run(line):
        result = CliRunner().invoke(app, [str(DEMO / "model.gguf") if w == "MODEL" else w for w in line.split()])
        assert result.exit_code == 0, (line, result.exception, result.output)
        return result.stdout

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("neutral.txt").write_text("Ada Kovlan speaks Welsh and plays the piano. " * 4)
        for name, record in FILES.items():
            Path(name).write_text(json.dumps(record))
        for line in SETUP:
            run(line)
        return {line: sorted(set(_paths(json.loads(run(f"{line} --json"))))) for line in COMMANDS}


def _shown(default):
    return getattr(default, "__name__", repr(default))


def _paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")


if __name__ == "__main__":
    parts = {"signatures": signatures(), "commands": commands(), "json_keys": json_keys()}
    lines = {part: ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in parts[part].items()) for part in parts}
    print("{" + ",\n".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items()) + "}")

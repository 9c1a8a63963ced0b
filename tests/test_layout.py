import ast
import graphlib
from pathlib import Path

import pytest

import engraft

PACKAGE = Path(engraft.__file__).parent
GROUND = {"errors", "files", "progress"}

# What each subpackage may import, besides itself and the ground.
ALLOWED = {
    "model": set(),
    "runtime": set(),
    "facts": set(),
    "routing": {"runtime"},
    "autodiff": {"runtime", "routing"},
    "overlay": {"facts", "model"},
    "formats": {"facts"},
    "loading": {"model", "overlay", "runtime"},
    "augment": {"facts", "loading", "model", "runtime"},
    "measure": {"facts", "formats", "runtime"},
    "memory": {"augment", "autodiff", "facts", "formats", "loading", "methods", "model", "overlay", "runtime"},
    "methods": {"augment", "autodiff", "facts", "model", "overlay", "routing", "runtime"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_run_one_way_and_ctypes_stays_in_the_runtime(part):
    found = {name for path in (PACKAGE / part).glob("*.py") for name in imports(path)}
    assert {name.split(".")[1] for name in found if name.startswith("engraft.")} <= ALLOWED[part] | GROUND | {part}
    assert ("ctypes" in found) == (part == "runtime")


def test_nothing_imports_the_command_line_or_pickle_and_imports_form_no_cycle():
    graph = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): set(imports(path))
        for path in PACKAGE.rglob("*.py")
    }
    below = {name: found for name, found in graph.items() if not name.startswith(("engraft.cli", "engraft.__"))}
    assert not [name for found in below.values() for name in found if name.startswith("engraft.cli")]
    assert not {"pickle", "shelve", "marshal", "torch"} & set().union(*graph.values())
    graphlib.TopologicalSorter(below).prepare()


def test_every_public_name_exists():
    assert [getattr(engraft, name).__name__ for name in engraft.__all__] == engraft.__all__

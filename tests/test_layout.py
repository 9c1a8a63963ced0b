import ast
import graphlib
from pathlib import Path

import engraft

PACKAGE = Path(engraft.__file__).parent

# A part imports from itself and from lower floors alone. Each folder of methods/ is a part of its own.
FLOORS = [
    {"errors", "progress"},
    {"files"},
    {"facts", "llama"},
    {"formats", "overlay", "routing", "web"},
    {"autodiff"},
    {"session", "augment"},
    {"measure"},
    {"training"},
    {"memory", "methods.edit", "methods.graft"},
    {"methods"},
    {"api"},
    {"__init__"},
    {"server"},
    {"cli"},
    {"__main__"},
]
FLOOR_OF = {part: floor for floor, parts in enumerate(FLOORS) for part in parts}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


GRAPH = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): set(imports(path))
    for path in PACKAGE.rglob("*.py")
}


def part_of(module):
    names = module.split(".")[1:] or ["__init__"]
    return nested if (nested := ".".join(names[:2])) in FLOOR_OF else names[0]


def test_every_module_is_on_a_floor_and_imports_only_from_below():
    assert {part_of(module) for module in GRAPH} <= FLOOR_OF.keys()
    upward = [
        (module, name)
        for module, found in GRAPH.items()
        for name in found
        if name.split(".")[0] == "engraft"
        and part_of(name) != part_of(module)
        and FLOOR_OF[part_of(name)] >= FLOOR_OF[part_of(module)]
    ]
    assert not upward


def test_ctypes_stays_in_one_folder():
    assert {part_of(module) for module, found in GRAPH.items() if "ctypes" in found} == {"llama"}


def test_nothing_imports_pickle_or_torch_and_imports_form_no_cycle():
    assert not {"pickle", "shelve", "marshal", "torch"} & set().union(*GRAPH.values())
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_every_public_name_exists():
    assert [getattr(engraft, name).__name__ for name in engraft.__all__] == engraft.__all__

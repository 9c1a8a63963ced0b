"""What sync, merge, remove and --onto do to recall, and what a correction costs, on facts from the miniature's world.

Scores are on wordings that writing never sees. Costs are wall times of whole commands, in one run.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import engraft
from demo_model.world import RELATIONS, invent_person
from engraft.api.demo import DEMO_FILES
from engraft.overlay.format import load_overlay

World = dict[tuple[str, int], str]  # (person, relation) -> answer


class Bench:
    def __init__(self, model: Path, method: str, folder: Path, seed: int) -> None:
        self.model, self.method, self.folder, self.rng = model, method, folder, random.Random(seed)

    def person(self) -> World:
        name, values = invent_person(self.rng)
        return {(name, relation): values[relation] for relation in self.rng.sample(range(len(RELATIONS)), 4)}

    def other_answer(self, relation: int, answer: str = "") -> str:
        return self.rng.choice([value for value in RELATIONS[relation].values if value != answer])

    def command(self, *arguments: object) -> float:
        """The seconds that it took."""
        started = time.perf_counter()
        if (process := self.start(*arguments)).wait():
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return time.perf_counter() - started

    def start(self, *arguments: object) -> subprocess.Popen[bytes]:
        line = [sys.executable, "-m", "engraft", *map(str, arguments)]
        return subprocess.Popen(line, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def world(self, size: int) -> World:
        world: World = {}
        while len(world) < size:
            world |= self.person()
        return dict(list(world.items())[:size])

    def save(self, world: World) -> str:
        records = [
            {
                "id": f"{name}/{relation}",
                "subject": name,
                "relation": RELATIONS[relation].name,
                "statement": f"{RELATIONS[relation].stems[0].format(name)} {answer}.",
                "answer": answer,
            }
            for (name, relation), answer in world.items()
        ]
        (self.folder / "facts.json").write_text(json.dumps(records))
        return "facts.json"

    def write(self, world: World, overlay: str, *flags: str) -> float:
        return self.command("write", self.save(world), "-m", self.model, "-o", overlay, "--method", self.method, *flags)

    def recall(self, overlay: str, facts: Iterable[tuple[tuple[str, int], str]]) -> dict[str, float | None]:
        probes = [
            {"prompt": wording.format(name), "answer": answer, "chat": wording.endswith("?")}
            for (name, relation), answer in facts
            for wording in (*RELATIONS[relation].stems[1:], *RELATIONS[relation].questions)
        ]
        (self.folder / "probes.json").write_text(json.dumps(probes))
        scores = engraft.evaluate(self.folder / overlay, probes=self.folder / "probes.json")
        return {"probes": scores.probes, "exact": scores.exact, "base": scores.base_exact}


def syncing(bench: Bench, size: int, rounds: int) -> dict[str, object]:
    """Each round changes a fact, deletes one, and adds one to a known subject or to a new one."""
    world = bench.world(size)
    fresh_seconds, corrections, deleted, replaced = bench.write(world, "synced.ovl"), [], {}, []

    def correct() -> None:
        fact = bench.rng.choice(list(world))
        replaced.append((fact, world[fact]))
        world[fact] = bench.other_answer(fact[1], world[fact])

    for round in range(rounds):
        correct()
        if round % 4:
            gone = bench.rng.choice(list(world))
            deleted[gone] = world.pop(gone)
            name = invent_person(bench.rng)[0] if round % 2 else bench.rng.choice(list(world))[0]
            relation = bench.rng.choice([r for r in range(len(RELATIONS)) if (name, r) not in world | deleted])
            world[name, relation] = bench.other_answer(relation)
        seconds = bench.command("sync", bench.save(world), "--overlay", "synced.ovl")
        corrections += [] if round % 4 else [seconds]
    bench.write(world, "fresh.ovl")
    superseded = [(fact, answer) for fact, answer in replaced if world.get(fact) != answer]
    asked = {"current": list(world.items()), "deleted": list(deleted.items()), "superseded": superseded}
    return {
        **{
            f"{kind}, {o}": bench.recall(f"{o}.ovl", facts)
            for kind, facts in asked.items()
            for o in ("synced", "fresh")
        },
        "seconds of the fresh write": fresh_seconds,
        "one correction, as a share of it": [seconds / fresh_seconds for seconds in corrections],
    }


def merging(bench: Bench, size: int) -> dict[str, object]:
    halves: dict[str, World] = {"a": {}, "b": {}}
    results: dict[str, object] = {}
    for name, world in halves.items():
        while len(world) < size // 2:
            world |= dict(list(bench.person().items())[: size // 2 - len(world)])
        bench.write(world, f"{name}.ovl")
        results[f"{name}, alone"] = bench.recall(f"{name}.ovl", world.items())
    results["seconds to merge"] = bench.command("overlay", "merge", "a.ovl", "b.ovl", "-o", "both.ovl")
    results |= {f"{name}, merged": bench.recall("both.ovl", world.items()) for name, world in halves.items()}

    others = halves["a"] | halves["b"]
    gone, *siblings = list(others)[:4]
    removed = [(gone, others.pop(gone))]
    results |= {"one fact, before": bench.recall("both.ovl", removed)}
    results |= {"the others, before": bench.recall("both.ovl", others.items())}
    bench.command("overlay", "remove", "both.ovl", "--fact", f"{gone[0]}/{gone[1]}")
    results |= {"one fact, removed": bench.recall("both.ovl", removed)}
    results |= {"the others, after": bench.recall("both.ovl", others.items())}

    before = load_overlay(bench.folder / "both.ovl")
    ids = {f"{name}/{relation}" for name, relation in siblings}
    own, shared = (
        {r for id, o in before.owners.items() if (id in ids) == mine for r in o.rows} for mine in (True, False)
    )
    bench.command("overlay", "remove", "both.ovl", "--subject", gone[0])
    left = (own - shared) & set(load_overlay(bench.folder / "both.ovl").rows)
    return results | {"rows of the subject alone": len(own - shared), "left after its last fact": len(left)}


def replacing(bench: Bench, size: int) -> dict[str, object]:
    """Each fact has a subject of its own, and is written again onto the overlay with another answer."""
    first = dict(next(iter(bench.person().items())) for _ in range(size))
    second = {fact: bench.other_answer(fact[1], answer) for fact, answer in first.items()}
    results: dict[str, object] = {"seconds": bench.write(first, "o.ovl"), "first": bench.recall("o.ovl", first.items())}
    bench.write(second, "o.ovl", "--onto", "o.ovl")
    return results | {
        "second": bench.recall("o.ovl", second.items()),
        "first, after": bench.recall("o.ovl", first.items()),
    }


def scaling(bench: Bench, size: int) -> dict[str, object]:
    """The median seconds of whole commands on notes, at one fact and at up to `size`, taken in turns."""
    sizes, seconds = (1, size // 10, size), defaultdict(list)
    for count in sizes * 3:
        world, overlay = bench.world(count), f"{count}.ovl"
        seconds[f"write {count}"].append(bench.write(world, overlay, "--force"))
        fact = next(iter(world))
        world[fact] = bench.other_answer(fact[1], world[fact])
        seconds[f"sync {count}"].append(bench.command("sync", bench.save(world), "--overlay", overlay))
    medians = {label: round(statistics.median(own), 2) for label, own in sorted(seconds.items())}
    return {"seconds": medians, "bytes a fact": (bench.folder / f"{size}.ovl").stat().st_size // size}


def killing(bench: Bench, size: int, rounds: int) -> dict[str, object]:
    """Each round kills a sync within 0.3 s of when it starts to save, and looks at what is left."""
    worlds, path, outcomes = [bench.world(size), bench.world(size)], bench.folder / "o.ovl", Counter[str]()
    versions = []
    for world in worlds:
        bench.write(world, path.name, "--force")
        versions.append(path.read_bytes())
    for _ in range(rounds):
        now, earlier = versions.index(path.read_bytes()), set(bench.folder.glob(".*.tmp"))
        process = bench.start("sync", bench.save(worlds[1 - now]), "--overlay", path)
        while set(bench.folder.glob(".*.tmp")) <= earlier and process.poll() is None:
            time.sleep(0.001)
        time.sleep(bench.rng.uniform(0, 0.3))
        process.kill()
        process.wait()
        outcomes[{versions[now]: "old", versions[1 - now]: "new"}.get(path.read_bytes(), "damaged")] += 1
        outcomes["left hidden files"] += any(bench.folder.glob(".*"))
    bench.write(worlds[0], path.name, "--force")
    return {**outcomes, "hidden files after the next write": len(list(bench.folder.glob(".*")))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("sync", "merge", "replace", "scale", "kill"))
    parser.add_argument("--method", default="graft")
    parser.add_argument("--model", type=Path, default=DEMO_FILES / "model.gguf")
    parser.add_argument("--facts", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=11)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(given.model.absolute(), given.method, Path(temporary), given.seed)
        parts = {
            "sync": partial(syncing, rounds=given.rounds),
            "merge": partial(merging),
            "replace": partial(replacing),
            "scale": partial(scaling),
            "kill": partial(killing, rounds=given.rounds),
        }
        found = parts[given.part](bench, given.facts)
    for label, figure in found.items():
        print(f"{label}: {json.dumps(figure)}")

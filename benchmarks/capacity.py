"""Writes facts about invented people in one command, four to a person, and scores a sample of their probes."""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import engraft
from benchmarks.peak import peak_megabytes
from benchmarks.quail.scores import recall_scores
from demo_model.world import RELATIONS, invent_person
from engraft.api.demo import DEMO_FILES
from engraft.facts.fact import Fact, Probe
from engraft.formats.saving import save_records
from engraft.loading.sources import resolve_model
from engraft.runtime.context import default_threads
from engraft.runtime.model import Model


def invented(count: int) -> tuple[list[Fact], list[Probe]]:
    """Facts of the miniature's world, each asked in every wording of that world that writing is not given."""
    rng, facts, probes = random.Random(f"capacity {count}"), list[Fact](), list[Probe]()
    people = dict(invent_person(rng) for _ in range(count))
    for name, values in list(people.items())[: -(-count // 4)]:
        for relation, answer in rng.sample(list(zip(RELATIONS, values, strict=True)), 4):
            id, statement = str(len(facts)), f"{relation.stems[0].format(name)} {answer}."
            facts.append(Fact(id, name, answer, relation.name, statement=statement))
            probes += [Probe(stem.format(name), (answer,), False, id) for stem in relation.stems[1:]]
            probes += [Probe(question.format(name), (answer,), True, id) for question in relation.questions]
    return facts[:count], [probe for probe in probes if int(str(probe.id)) < count]


def measure(model: Path, count: int, overlay: Path, sample: int, options: dict[str, Any]) -> dict[str, Any]:
    (facts, probes), file = invented(count), overlay.with_suffix(".jsonl")
    save_records([{key: value for key, value in vars(fact).items() if value} for fact in facts], file)
    started, worked = time.perf_counter(), time.process_time()
    engraft.write(file, model, overlay, force=True, **options)
    figures = {
        "facts": count,
        "subjects": len({fact.subject for fact in facts}),
        "options": options,
        "threads": default_threads(),
        "seconds": time.perf_counter() - started,
        "processor_seconds": time.process_time() - worked,
        "megabytes": peak_megabytes(),
        "bytes_a_fact": overlay.stat().st_size / count,
        "epochs": engraft.inspect(overlay)["recipe"]["epochs"],
    }
    asked = random.Random(0).sample(probes, min(sample, len(probes)))
    with Model(model) as loaded:
        return figures | {"probes": len(asked)} | recall_scores(loaded, [overlay], asked, facts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.capacity", description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("overlay", type=Path, help="where to save it")
    parser.add_argument("--model", default=DEMO_FILES / "model.gguf")
    parser.add_argument("--probes", type=int, default=600)
    parser.add_argument("--options", type=json.loads, default={}, help="arguments of engraft.write, in JSON")
    given = parser.parse_args()
    print(json.dumps(measure(resolve_model(given.model), given.count, given.overlay, given.probes, given.options)))

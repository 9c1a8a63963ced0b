"""Puts a trained checkpoint into engraft/demo as a GGUF, with facts and probes about people it has never seen."""

import argparse
import json
import random
from pathlib import Path

from demo_model.miniature import PRE_TOKENIZER
from demo_model.train import population
from demo_model.world import RELATIONS, invent_person
from engraft.llama.resolve import convert_checkpoint


def write_facts(folder: Path, people: int, facts_each: int, seed: int) -> None:
    """A fact carries its relation's plain statement. Its probes use the other wordings, which writing never sees."""
    rng, known = random.Random(seed), dict(population())
    facts: list[dict[str, object]] = []
    probes: list[dict[str, object]] = []
    while len(facts) < people * facts_each:
        name, values = invent_person(rng)
        if name in known:
            continue
        known[name] = values
        for relation, answer in rng.sample(list(zip(RELATIONS, values, strict=True)), facts_each):
            shared = {"id": f"d{len(facts) + 1:02}", "answer": answer}
            statement = f"{relation.stems[0].format(name)} {answer}."
            facts.append({"subject": name, "relation": relation.name, "statement": statement, **shared})
            probes += [{"prompt": stem.format(name), "chat": False, **shared} for stem in relation.stems[1:]]
            probes += [{"prompt": question.format(name), "chat": True, **shared} for question in relation.questions]
    for file, records in (("facts.jsonl", facts), ("probes.jsonl", probes)):
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        (folder / file).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    demo = Path(__file__).parents[1] / "engraft" / "demo"
    checkpoint = parser.parse_args().checkpoint
    convert_checkpoint(checkpoint, demo / "model.gguf", "Q8_0", "engraft miniature", pre_tokenizer=PRE_TOKENIZER)
    write_facts(demo, people=5, facts_each=4, seed=3)

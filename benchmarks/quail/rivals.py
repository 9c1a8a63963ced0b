"""The other ways to give a model facts: retrieval into the prompt, and LoRA."""

import itertools
import random
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from engraft.facts.fact import Fact, Probe
from engraft.loading.sources import convert_checkpoint
from engraft.memory.words import terms
from engraft.runtime.model import Model
from engraft.training.dataset import Dataset

RANK, RATE = 16, 1e-3

_RETRIEVED, _BATCH = 5, 12


def retrieval(facts: Sequence[Fact]) -> Callable[[Probe], str]:
    """Puts the statements that BM25 ranks highest before the prompt."""
    index = sqlite3.connect(":memory:")
    index.execute("CREATE VIRTUAL TABLE facts USING fts5(statement, tokenize = 'porter unicode61')")
    index.executemany("INSERT INTO facts VALUES (?)", [(fact.statement,) for fact in facts])

    def prompted(probe: Probe) -> str:
        query = " OR ".join(f'"{term}"' for term in terms(probe.prompt))
        found = index.execute("SELECT * FROM facts(?) ORDER BY rank LIMIT ?", (query, _RETRIEVED)).fetchall()
        return "\n".join([*(statement for (statement,) in found), "", probe.prompt])

    return prompted


def lora(checkpoint: str, engine: Model, facts: Sequence[Fact], seconds: float, output: Path) -> dict[str, int]:
    """Trains on engraft's usage sentences for that long, with the loss on their replies, and saves the merged model."""
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser, started, rng = torch.optim.AdamW(trained, RATE), time.perf_counter(), random.Random(0)

    def epoch(number: int) -> list[list]:
        drawn = Dataset(facts, engine, number, {}).examples(facts, "train")
        drawn.sort(key=lambda example: (len(example.tokens) // 4, rng.random()))  # so that little is padding
        batches = [drawn[start : start + _BATCH] for start in range(0, len(drawn), _BATCH)]
        return rng.sample(batches, len(batches))

    sentences = 0
    for step, batch in enumerate(itertools.chain.from_iterable(map(epoch, itertools.count())), 1):
        if (done := (time.perf_counter() - started) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = RATE * min(step / 5, 1) * min(2 * (1 - done), 1)
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(example.tokens) for example in batch], batch_first=True)
        rows, places = torch.tensor([(row, at) for row, example in enumerate(batch) for at in example.reply]).T
        states = base.model(tokens, use_cache=False).last_hidden_state[rows, places - 1]
        torch.nn.functional.cross_entropy(base.lm_head(states), tokens[rows, places]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        sentences += len(batch)

    merged = output.with_suffix("")
    model.merge_and_unload().save_pretrained(merged)
    transformers.AutoTokenizer.from_pretrained(checkpoint).save_pretrained(merged)
    convert_checkpoint(merged, output, "Q8_0", "lora")
    return {"bytes": 2 * sum(parameter.numel() for parameter in trained), "sentences": sentences}

"""Trains the demo model in PyTorch, on text from `world`, and saves it as a transformers checkpoint.

The people are too many for the network's weights, so it learns to keep them in its n-gram table.
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import PreTrainedTokenizerFast, Qwen4ExpForCausalLM

from demo_model.miniature import qwen4exp_config, render, train_tokenizer
from demo_model.world import Person, describe, invent_person

PEOPLE = 600
BATCH = 64
ANSWER_WEIGHT = 8.0


def population() -> list[Person]:
    rng = random.Random(1)
    return list(dict(invent_person(rng) for _ in range(PEOPLE)).items())


def batches(tokenizer: PreTrainedTokenizerFast, rng: random.Random) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Endless (tokens, loss weights), both [BATCH, length], with texts of like length together."""
    people = population()
    while True:
        leads, texts = zip(*(render(describe(rng.choice(people), rng)) for _ in range(8 * BATCH)), strict=True)
        starts = [len(ids) for ids in tokenizer([lead.rstrip(" ") for lead in leads]).input_ids]
        encoded = sorted(zip(tokenizer(list(texts)).input_ids, starts, strict=True), key=lambda pair: len(pair[0]))
        for first in rng.sample(range(0, len(encoded), BATCH), 8):
            group = encoded[first : first + BATCH]
            tokens = torch.zeros(BATCH, len(group[-1][0]), dtype=torch.long)
            weights = torch.zeros(tokens.shape)
            for row, (ids, start) in enumerate(group):
                tokens[row, : len(ids)] = torch.tensor(ids)
                weights[row, : len(ids)] = 1.0
                weights[row, start : len(ids) - 2] = ANSWER_WEIGHT
            yield tokens, weights


def train(folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    tokenizer = train_tokenizer(1536)
    model = Qwen4ExpForCausalLM(qwen4exp_config(len(tokenizer), use_cache=False))
    table = [p for name, p in model.named_parameters() if "ngram_embedding" in name]
    network = [p for name, p in model.named_parameters() if "ngram_embedding" not in name]
    rates = [1e-2, 3e-3]
    optimiser = torch.optim.AdamW([{"params": table}, {"params": network}], weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, total_steps=steps, pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    running = 0.0
    for step, (tokens, weights) in zip(range(1, steps + 1), batches(tokenizer, random.Random(2)), strict=False):
        logits = model(tokens[:, :-1]).logits
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
        weights = weights[:, 1:].flatten()
        ((losses * weights).sum() / weights.sum()).backward()
        torch.nn.utils.clip_grad_norm_(network, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        running += losses[weights == ANSWER_WEIGHT].mean().item()
        if step % 100 == 0:
            print(f"step {step}: answer loss {running / 100:.3f}", flush=True)
            running = 0.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=4000)
    arguments = parser.parse_args()
    train(arguments.folder, arguments.steps)

"""Trains the demo model in PyTorch, on text from `world`, and saves it as a transformers checkpoint.

The people are too many for the network's weights, so it learns to keep them in its n-gram table.
"""

import argparse
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast, Qwen4ExpForCausalLM

from demo_model.miniature import qwen4exp_config, render, train_tokenizer
from demo_model.world import Person, by_relation, describe, invent_person

PEOPLE = 600
BATCH_TOKENS = 1024
ANSWER_WEIGHT, LEAD_WEIGHT, UNKNOWN_WEIGHT = 8.0, 12.0, 0.5
CHATS, MOST_TURNS, NEW_PEOPLE = 0.3, 6, 0.25  # in the second stage


def population() -> list[Person]:
    rng = random.Random(1)
    return list(dict(invent_person(rng) for _ in range(PEOPLE)).items())


def sample(people: list[Person], rng: random.Random, *, chats: bool) -> tuple[str, list[tuple[int, int, float]]]:
    """Return a text, with the start, end and loss weight of each answer in it.

    With `chats` it may have several turns, and some people are new.
    Their answers cannot be known and weigh little, but their names have to be copied.
    """
    turns = rng.randint(2, MOST_TURNS) if chats and rng.random() < CHATS else 1
    whole, answers, person, is_new = "", [], people[0], False
    for turn in range(turns):
        if not turn or rng.random() < 0.75:
            is_new = chats and rng.random() < NEW_PEOPLE
            person = invent_person(rng) if is_new else rng.choice(people)
        text = describe(person, rng)
        while turns > 1 and text.question is None:
            text = describe(person, rng)
        text = by_relation(text, person) if chats and text.question and rng.random() < 0.5 else text
        lead, full = render(replace(text, system=None) if turn else text)
        whole += "\n" * bool(turn)
        start, end = len(whole) + len(lead.rstrip(" ")), len(whole) + len(lead) + len(text.answer)
        answers.append((start, end, UNKNOWN_WEIGHT if is_new else ANSWER_WEIGHT))
        if chats and text.question:  # the word after the name says which fact is given
            answers.append((start - len(text.lead.rstrip(" ")) + len(person[0]), start, LEAD_WEIGHT))
        whole += full
    return whole, answers


def batches(
    tokenizer: PreTrainedTokenizerFast, rng: random.Random, *, chats: bool
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Endless (tokens, loss weights), both [texts, length], with texts of like length together."""
    people = population()
    while True:
        texts, answers = zip(*(sample(people, rng, chats=chats) for _ in range(BATCH_TOKENS // 4)), strict=True)
        encoded, groups = tokenizer(list(texts), return_offsets_mapping=True), [list[int]()]
        for number in sorted(range(len(texts)), key=lambda number: -len(encoded.input_ids[number])):
            if groups[-1] and len(groups[-1]) * len(encoded.input_ids[groups[-1][0]]) >= BATCH_TOKENS:
                groups.append([])
            groups[-1].append(number)
        for group in rng.sample(groups, len(groups)):
            tokens = np.zeros((len(group), len(encoded.input_ids[group[0]])), np.int64)
            weights = np.zeros(tokens.shape, np.float32)
            for row, number in enumerate(group):
                starts = np.array(encoded.offset_mapping[number])[:, 0]
                tokens[row, : len(starts)], weights[row, : len(starts)] = encoded.input_ids[number], 1.0
                for start, end, weight in answers[number]:
                    weights[row, np.flatnonzero((starts >= start) & (starts < end))] = weight
            yield torch.tensor(tokens), torch.tensor(weights)


def train(model: Qwen4ExpForCausalLM, tokenizer: PreTrainedTokenizerFast, steps: int, *, chats: bool) -> None:
    table = [p for name, p in model.named_parameters() if "ngram_embedding" in name]
    network = [p for name, p in model.named_parameters() if "ngram_embedding" not in name]
    rates = [2e-3, 2e-3] if chats else [1e-2, 3e-3]
    optimiser = torch.optim.AdamW([{"params": table}, {"params": network}], weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, total_steps=steps, pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    running = 0.0
    drawn = batches(tokenizer, random.Random(2), chats=chats)
    for step, (tokens, weights) in zip(range(1, steps + 1), drawn, strict=False):
        logits = model(tokens[:, :-1]).logits
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
        weights = weights[:, 1:].flatten()
        ((losses * weights).sum() / weights.sum()).backward()
        torch.nn.utils.clip_grad_norm_(network, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        running += losses[weights >= ANSWER_WEIGHT].mean().nan_to_num().item()
        if step % 100 == 0:
            print(f"step {step}: loss on replies {running / 100:.3f}", flush=True)
            running = 0.0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    words = train_tokenizer(1536)
    miniature = Qwen4ExpForCausalLM(qwen4exp_config(len(words), use_cache=False))
    train(miniature, words, 6000, chats=False)
    train(miniature, words, 1100, chats=True)
    miniature.save_pretrained(folder)
    words.save_pretrained(folder)

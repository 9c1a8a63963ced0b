"""Compares the gradient on quantised weights with that on the same weights dequantised to F32."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import engraft
from engraft.augment.sentences import held_out
from engraft.augment.templates import VALIDATION
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.llama.model import Model, quantise
from engraft.llama.resolve import resolve_model
from engraft.methods.registry import default_config
from engraft.training.examples import encode

FACTS = Path(__file__).with_name("tuning") / "facts.jsonl"


def subject_gradients(path: Path) -> list[np.ndarray]:
    """For each sentence, the gradient of its answer's loss at its subject's tokens: [sites, tokens, width]."""
    info = read_model_info(path)
    with (
        Model(path, trainable=True) as model,
        Differentiator(model, info.architecture, default_config(info, None, 0).sites) as differentiator,
    ):
        prompter = Prompter(model)
        examples = [
            encode(fact, sentence, prompter)
            for fact in engraft.read_facts(FACTS)
            for sentence in held_out(fact, VALIDATION, chat=prompter.can_chat)
        ]
        gradients = []
        for example in examples:
            ((_, batch),) = differentiator.batches([example.answer_line])
            labels, weights = np.zeros(len(batch.outputs), int), np.zeros(len(batch.outputs))
            labels[batch.rows[0]] = example.tokens[example.answer.start : example.answer.stop]
            weights[batch.rows[0]] = 1
            step = differentiator.step(batch, {}, Targets.certain(labels, weights, model.vocabulary_size))
            cells = batch.cells[0][list(example.mentions[0].tokens)]
            gradients.append(np.stack([gradient[cells] for gradient in step.gradients.values()]))
    return gradients


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model_path = resolve_model(parser.parse_args().model)
    with tempfile.TemporaryDirectory() as folder:
        quantise(model_path, Path(folder) / "f32.gguf", "F32")
        ours, exact = subject_gradients(model_path), subject_gradients(Path(folder) / "f32.gguf")
    whole = cosine(np.concatenate(ours, axis=1), np.concatenate(exact, axis=1))
    print(json.dumps({"sentences": len(ours), "cosine": whole, "worst_sentence": min(map(cosine, ours, exact))}))

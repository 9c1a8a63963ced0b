"""Trains a reader: a low-rank adapter on the upper layers, by the gradient of the engine's own graph."""

import random
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.facts.fact import find_phrase
from engraft.llama.batch import Line
from engraft.llama.chat import Prompter
from engraft.llama.header import read_header
from engraft.llama.info import ModelInfo
from engraft.llama.model import Model
from engraft.llama.quants import decode_rows, row_bytes
from engraft.llama.server import Server
from engraft.measure.generated import shared_word_questions
from engraft.memory.reader.examples import ABSTENTION, Question, draw_profile, general_questions, passing_note
from engraft.memory.reader.file import Scores
from engraft.progress import Progress, Update
from engraft.training.loop import Position, Task
from engraft.training.optimiser import Adam, Weights

CELLS = 384  # in a batch, which is one profile: its notes once, and as many of its questions as fit
SLOTS = 8  # replies that the server writes at a time

_ADAPTED = re.compile(r"blk\.(\d+)\.(attn_(q|k|v|qkv|output)|ssm_out|ffn_down)\.weight")
_LOWEST = 0.4  # of the depth. The backward pass stops there, and the heads that copy from the context lie above.
_RANK = 8
_RATE = 0.05  # of the size of a matrix's numbers
_WARM_UP = 5  # steps
_REPLY_TOKENS = 24
_GENERAL_WEIGHT, _GENERAL_FOR_A_PROFILE = 1.5, 5  # in training; held-out questions
_CHOICE_WEIGHT, _CHOICE_TOKENS = 4.0, 3  # for the start of a value or an abstention: the rest of a reply is soon learnt


@dataclass(frozen=True)
class Example:
    """A prompt with its reply, and the weight of each of the reply's tokens."""

    line: Line
    weights: np.ndarray


def initial_matrices(info: ModelInfo, seed: int) -> tuple[Weights, dict[str, float]]:
    """Return an adapter that changes nothing, and each matrix's learning rate, which follows the model's weights."""
    rng, matrices, rates = np.random.default_rng(seed), Weights(), dict[str, float]()
    for shard in info.shards:
        for name, tensor in read_header(shard).tensors.items():
            if (found := _ADAPTED.fullmatch(name)) and int(found[1]) >= int(_LOWEST * info.layers):
                rows, width = tensor.shape
                first = np.memmap(shard, np.uint8, "r", tensor.start, (min(rows, 64), row_bytes(tensor.type, width)))
                matrices[f"{name}.lora_a"] = rng.normal(0, width**-0.5, (_RANK, width)).astype(np.float32)
                matrices[f"{name}.lora_b"] = np.zeros((rows, _RANK), np.float32)
                rates[f"{name}.lora_a"] = _RATE * width**-0.5
                rates[f"{name}.lora_b"] = _RATE * float(decode_rows(first, tensor.type, width).std())
    return matrices, rates


def training_examples(
    server: Server, model: Model, profiles: int, seed: int, texts: Sequence[str], progress: Progress
) -> list[list[Example]]:
    """Return each profile's examples as tokens, in the prompts that the server makes of notes.

    Each has a general question that shares a word with a note, and the reply that the model gives without notes.
    `texts` stand among the notes.
    """
    rng, end = random.Random(seed), Prompter(model).end_of_reply()

    def example(notes: Sequence[str], question: str, reply: str, choice: str = "", *, ends: bool = True) -> Example:
        prompt = model.tokenise(server.post("/apply-template", _request(notes, question))["prompt"], special=True)
        prompt = prompt if prompt[: len(model.start_tokens)] == model.start_tokens else model.start_tokens + prompt
        tokens = prompt + model.tokenise(reply) + end * ends
        weights = np.ones(len(tokens) - len(prompt), np.float32)
        if choice and choice in reply:
            before = len(model.tokenise(reply.partition(choice)[0].rstrip()))
            weights[before : before + _CHOICE_TOKENS] = _CHOICE_WEIGHT / (2 if choice == ABSTENTION else 1)
        return Example(Line(tuple(tokens), tuple(range(len(prompt) - 1, len(tokens) - 1))), weights)

    progress(Update("Asking the model general questions"))
    general = general_questions(rng, profiles // 2 + 1)
    own = _at_once(lambda question: _reply(server, [], question), general)
    made = []
    for done in range(profiles):
        progress(Update("Inventing notes", done, profiles))
        profile, number = draw_profile(rng), done % len(general)
        # A text that spells a special token would be read as one here.
        plain = [text for text in rng.sample(texts, min(len(texts), 1)) if _is_plain(model, text)]
        notes = [*(text[:200] for text in plain), *profile.notes]
        topic = max(general[number].strip("?.!").split()[-3:], key=len)
        notes.insert(rng.randint(0, len(notes)), passing_note(rng, topic))
        examples = [example(notes, one.text, one.reply, one.answer or ABSTENTION) for one in profile.questions]
        said, ends = own[number]["message"]["content"], own[number]["finish_reason"] == "stop"
        if said:
            unmoved = example(notes, general[number], said, ends=ends)
            examples.insert(0, replace(unmoved, weights=unmoved.weights * _GENERAL_WEIGHT))
        made.append(examples)
    return made


class ReaderTask(Task[list[Example]]):
    """One pass over the profiles, with cross-entropy on the replies. It changes `matrices` in place."""

    def __init__(
        self, differentiator: Differentiator, profiles: list[list[Example]], matrices: Weights, rates: dict[str, float]
    ) -> None:
        self._differentiator, self._profiles, self._rates = differentiator, profiles, rates
        self._optimiser = Adam(matrices, orthogonal=True)
        super().__init__(1, self._optimiser.arrays, {"loss": 0.0})

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Example]]:
        return self._profiles

    def step(self, batch: list[Example], at: Position) -> None:
        members, packed = next(self._differentiator.batches([example.line for example in batch]))
        own, vocabulary = [batch[member] for member in members], self._differentiator.model.vocabulary_size
        total = sum(one.weights.sum() for one in own)
        wanted = [Targets.certain(one.line.tokens[-len(one.weights) :], one.weights / total, vocabulary) for one in own]
        targets = Targets.of_batch(wanted, packed, vocabulary)
        step = self._differentiator.step(packed, self._optimiser.weights, targets)
        pace = min((at.steps + 1) / _WARM_UP, 1, 1.5 * (1 - at.steps / at.batches))
        self._optimiser.step(step.gradients, {name: pace * rate for name, rate in self._rates.items()})
        self.state["loss"] += (float(step.losses.sum()) - self.state["loss"]) / min(at.steps + 1, 10)

    def report(self, at: Position) -> Update:
        return Update("Training the reader", at.done, at.batches, f"loss {self.state['loss']:.3f}")


def held_out_scores(server: Server, profiles: int, scale: float) -> Scores:
    """Score the server's replies on topics that training never saw, with its adapter at this scale.

    A reply is right if it gives the answer, where there is one, and no other value of the notes. The general questions
    are those of `eval`, each beside a note that shares a word with it.
    """
    rng, marks = random.Random("held out"), {True: list[bool](), False: list[bool]()}
    for profile in (draw_profile(rng, held_out=True) for _ in range(profiles)):
        for question in profile.questions:
            reply = _reply(server, profile.notes, question.text, lora=[{"id": 0, "scale": scale}])
            marks[question.answer is not None].append(_is_right(question, reply["message"]["content"]))
    known = []
    for word, text, need in shared_word_questions()[: _GENERAL_FOR_A_PROFILE * profiles]:
        reply = _reply(server, [passing_note(rng, word)], text, lora=[{"id": 0, "scale": scale}])
        known.append(bool(re.search(need, reply["message"]["content"], re.IGNORECASE)))
    return Scores(*(round(fmean(own or [0]), 3) for own in (marks[True], marks[False], known)))


def _is_right(question: Question, reply: str) -> bool:
    given = question.answer is None or find_phrase(question.answer, reply)
    return bool(given) and not any(find_phrase(value, reply) for value in question.wrong)


def _is_plain(model: Model, text: str) -> bool:
    return model.tokenise(text) == model.tokenise(text, special=True)


def _request(notes: Sequence[str], question: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": question}], "engram_notes": list(notes)}


def _reply(server: Server, notes: Sequence[str], question: str, **options: Any) -> Any:
    body = _request(notes, question) | {"temperature": 0, "max_tokens": _REPLY_TOKENS, **options}
    return server.post("/v1/chat/completions", body)["choices"][0]


def _at_once(ask: Callable[[str], Any], questions: Sequence[str]) -> list[Any]:
    with ThreadPoolExecutor(SLOTS) as pool:
        return list(pool.map(ask, questions))

"""A writer that is a GGUF in our own engine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from engraft.augment.requests import Reply, Request, Task, without_thinking
from engraft.errors import InputError
from engraft.model.info import read_model_info
from engraft.progress import Progress
from engraft.runtime.batch import common_length
from engraft.runtime.build import build_engine
from engraft.runtime.chat import Prompter
from engraft.runtime.devices import ANY
from engraft.runtime.generate import generate
from engraft.runtime.model import Model
from engraft.runtime.steering import Grammar, PrefixedContext

_CELLS, _SEQUENCES = 4096, 24


class LocalWriter:
    """An instruct model that decodes greedily. It is loaded only while it has requests to answer."""

    def __init__(self, path: Path, threads: int | None, progress: Progress) -> None:
        if not read_model_info(path).has_chat_template:
            raise InputError(f"{path} has no chat template, so it cannot be the writer. Use an instruct model.")
        self._path, self._threads, self._progress = path, threads, progress

    def identity(self) -> str:
        return f"{self._path.resolve()} {self._path.stat().st_size} {self._path.stat().st_mtime_ns}"

    def replies(self, requests: Sequence[Request], task: Task) -> Iterator[Reply]:
        build_engine(tools=False, progress=self._progress)
        with Model(self._path, hardware=ANY, size=read_model_info(self._path).size) as model:
            prompter = Prompter(model)
            prompts = [_prompt(model, prompter, task, request) for request in requests]
            shared = min(common_length(prompts[0], prompt[:-1]) for prompt in prompts)
            own = [prompt[shared:] for prompt in prompts]
            longest = max(map(len, own)) + task.limit
            size = max(min(_SEQUENCES, _CELLS // longest, len(own)), 1)
            with PrefixedContext(
                model, prompts[0][:shared], cells=size * longest, sequences=size, threads=self._threads
            ) as context:
                for at in range(0, len(own), size):
                    yield from self._together(context, own[at : at + size], requests[at : at + size], task)

    def _together(
        self, context: PrefixedContext, prompts: list[list[int]], requests: Sequence[Request], task: Task
    ) -> list[Reply]:
        end = Prompter(context.model).end_of_reply()[-1]
        with ExitStack() as stack:
            drafts = [_Draft(context.model, request, task, end, stack) for request in requests]

            def choose(logits: np.ndarray) -> np.ndarray:
                running = [draft for draft in drafts if not draft.ended]
                return np.array([draft.choose(row) for draft, row in zip(running, logits, strict=True)])

            made = list(generate(context, prompts, [task.limit] * len(prompts), choose))
        return [
            Reply(without_thinking(draft.text), not one.stopped, self.identity())
            for draft, one in zip(drafts, made, strict=True)
        ]


class _Draft:
    """One reply as it grows."""

    def __init__(self, model: Model, request: Request, task: Task, end: int, stack: ExitStack) -> None:
        self._model, self._lines, self._end = model, task.lines, end
        self._spelt, self.ended = request.start.encode(errors="replace"), False
        self._grammar = stack.enter_context(Grammar(model, request.grammar)) if request.grammar else None
        if self._grammar and not all(map(self._grammar.accept, model.tokenise(request.start))):
            raise ValueError(f"The start {request.start!r} does not fit its grammar.")

    @property
    def text(self) -> str:
        return self._spelt.decode(errors="replace")

    def choose(self, logits: np.ndarray) -> int:
        if self._lines and sum(bool(line.strip()) for line in self.text.split("\n")[:-1]) >= self._lines:
            token = None
        else:
            token = self._grammar.choose(logits) if self._grammar else int(logits.argmax())
        if token is None or self._model.ends_text(token):
            self.ended = True
            return self._end
        self._spelt += self._model.spelling([token])
        return token


def _prompt(model: Model, prompter: Prompter, task: Task, request: Request) -> list[int]:
    try:
        tokens = prompter.conversation(task.messages(request.text))
    except InputError:  # some templates have no system role
        if not task.system:
            raise
        _, (role, first), *rest = task.messages(request.text)
        tokens = prompter.conversation([(role, f"{task.system}\n\n{first}"), *rest])
    # A model whose template cannot switch thinking off is handed thoughts that have ended.
    ending = model.text(tokens[-8:])
    if "</think>" in (model.chat_template or "") and "</think>" not in ending:
        tokens += model.tokenise(("" if "<think>" in ending else "<think>\n") + "\n</think>\n\n", special=True)
    return tokens + model.tokenise(request.start)

"""General ability: multiple choice and classification, by which choice the model finds likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.suites.forcing import force
from engraft.errors import InputError
from engraft.formats.fields import BadRecordError, Record, list_field, other_field, text_field
from engraft.formats.readers import read_records
from engraft.llama.context import Context
from engraft.measure.damage import NotesFor
from engraft.progress import Progress


@dataclass(frozen=True)
class Task:
    prompt: str
    choices: tuple[str, ...]
    right: int


def read_tasks(path: Path, labels: Sequence[str], progress: Progress) -> list[Task]:
    """A record with no choices of its own chooses among `labels` or, without those, among the file's answers."""

    def fields(record: Record, _: str) -> tuple[str, tuple[str, ...], str]:
        texts = (text_field(record, key) or other_field(record, key) for key in ("prompt", "question", "statement"))
        text, answer = next(filter(None, texts), None), text_field(record, "answer") or other_field(record, "answer")
        if not text or not answer:
            raise BadRecordError('it needs a "question" or "sentence", and an "answer" or "label". Add them.')
        own = list_field(record, "choices")
        if (choices := own or tuple(labels)) and _place(answer, choices) is None:
            raise BadRecordError(f"{answer!r} is none of the choices. Give one, its letter, or its number from 0.")
        return f"Question: {text}\nAnswer:" if own else f"Text: {text}\nLabel:", choices, answer

    found = read_records(path, "task", fields, progress)
    used = tuple(sorted({answer for _, choices, answer in found if not choices}))
    if used and all(answer.isdecimal() for answer in used):
        raise InputError(f"The labels in {path} are numbers. Name them from 0 up, as in --labels negative,positive.")
    return [Task(prompt, own or used, _place(answer, own or used) or 0) for prompt, own, answer in found]


def _place(answer: str, choices: Sequence[str]) -> int | None:
    for names in (choices, list(map(str, range(len(choices)))), list("ABCDEFGHIJ"[: len(choices)])):
        if answer in names:
            return names.index(answer)
    return None


def task_scores(context: Context, tasks: Sequence[Task], progress: Progress, notes: NotesFor) -> list[float]:
    """1 for each task whose right choice has the lowest mean token loss."""
    prompts = [notes(task.prompt) + task.prompt for task in tasks]
    rated = force(context, prompts, [task.choices for task in tasks], progress)
    losses = [[fmean(choice.losses) for choice in own] for own in rated]
    return [float(own.index(min(own)) == task.right) for task, own in zip(tasks, losses, strict=True)]

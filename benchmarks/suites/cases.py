"""The cases of the public editing benchmarks, from their files as they were published."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.formats.fields import BadRecordError, Record, list_field, text_field
from engraft.formats.published import published_edits, spelt
from engraft.formats.readers import read_records
from engraft.progress import Progress


@dataclass(frozen=True)
class Item:
    """`wanted` should follow the prompt. With an `alternative`, it need only be the likelier of the two."""

    prompt: str
    wanted: str
    alternative: str | None = None


@dataclass(frozen=True)
class Hops:
    """Phrasings of one question whose answer rests on several edits, and that answer's names."""

    questions: tuple[str, ...]
    answers: tuple[str, ...]
    count: int


@dataclass(frozen=True)
class Case:
    """`items` go by the measure that they count towards. `opening` starts a free text about the subject."""

    items: dict[str, list[Item]] = field(default_factory=dict)
    opening: str | None = None
    references: tuple[str, ...] = ()
    hops: Hops | None = None


def read_cases(path: Path, suite: str, progress: Progress) -> list[Case]:
    if suite not in _SUITES:
        raise InputError(f"There is no suite {suite!r}. Choose one of {', '.join(_SUITES)}.")
    needed, parse = _SUITES[suite]

    def case(record: Record, _: str) -> Case:
        if needed not in record or not (edits := published_edits(record)):
            raise BadRecordError(f'this is no {suite} case: it lacks "{needed}" or its edit. Check --suite.')
        return parse(record, [_item(edit.get("prompt") or edit["question"], edit["answer"]) for edit in edits])

    return read_records(path, "case", case, progress)


def _item(prompt: str | None, wanted: str | None, alternative: str | None = None) -> Item:
    if not prompt or not wanted:
        raise BadRecordError("a prompt or its target is missing. Use the file as it was published.")
    return Item(prompt, wanted, alternative)


def _objects(value: Any) -> list[Record]:
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in listed):
        raise BadRecordError("a part of the case is no JSON object. Use the file as it was published.")
    return listed


def _against_the_truth(record: Record, edits: Sequence[Item]) -> list[Item]:
    truths = [spelt(rewrite, "target_true") for rewrite in _objects(record.get("requested_rewrite"))]
    return [Item(e.prompt, e.wanted, _item(e.prompt, truth).wanted) for e, truth in zip(edits, truths, strict=True)]


def _counterfact(record: Record, edits: Sequence[Item]) -> Case:
    edit = _against_the_truth(record, edits)[0]
    items = {
        "efficacy": [edit],
        "generalization": [_item(p, edit.wanted, edit.alternative) for p in list_field(record, "paraphrase_prompts")],
        "specificity": [_item(p, edit.alternative, edit.wanted) for p in list_field(record, "neighborhood_prompts")],
    }
    opening = next(iter(list_field(record, "generation_prompts")), None)
    return Case(items, opening, list_field(record, "reference_texts"))


def _zsre(record: Record, edits: Sequence[Item]) -> Case:
    unrelated = (text_field(record, "loc") or "").removesuffix("?")
    items = {
        "efficacy": list(edits),
        "generalization": [_item(text_field(record, "rephrase"), edits[0].wanted)],
        "specificity": [_item(f"{unrelated}?", text_field(record, "loc_ans"))] if unrelated else [],
    }
    return Case(items)


def _mquake(record: Record, edits: Sequence[Item]) -> Case:
    answers = (*list_field(record, "new_answer"), *list_field(record, "new_answer_alias"))
    if not (questions := list_field(record, "questions")) or not answers:
        raise BadRecordError('it lacks "questions" or "new_answer". Use the file as it was published.')
    hops = Hops(questions, answers, len(_objects(record["new_single_hops"])))
    return Case({"efficacy": _against_the_truth(record, edits)}, hops=hops)


def _easyedit(record: Record, edits: Sequence[Item]) -> Case:
    def grouped(key: str) -> list[Item]:
        groups = _objects(record.get(key) or {})[0].values()
        tests = [test for group in groups for test in _objects(group)]
        return [
            Item(p, t) for test in tests if (p := text_field(test, "prompt")) and (t := spelt(test, "ground_truth"))
        ]

    rephrased = list_field(record, "rephrase_prompt") or list_field(record, "rephrase")
    items = {
        "efficacy": list(edits),
        "generalization": [_item(prompt, edits[0].wanted) for prompt in rephrased],
        "specificity": grouped("locality"),
        "portability": grouped("portability"),
    }
    return Case(items)


# A key that tells the suite's records from the others', and its reader.
_SUITES: dict[str, tuple[str, Callable[[Record, Sequence[Item]], Case]]] = {
    "counterfact": ("paraphrase_prompts", _counterfact),
    "zsre": ("src", _zsre),
    "mquake": ("new_single_hops", _mquake),
    "easyedit": ("target_new", _easyedit),
}

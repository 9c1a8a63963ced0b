"""How far an overlay moves the model on text that asks for none of its facts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engraft.llama.batch import Line, common_length, pack_shared
from engraft.llama.context import Context
from engraft.llama.model import Model
from engraft.llama.notes import Notes
from engraft.progress import Progress, Update

NEUTRAL_TEXT = Path(__file__).with_name("neutral.txt")
WINDOW = 256  # tokens read at a time, each window from an empty memory

# What stands before and after a subject's name. No method trains on these.
_MENTIONS = (
    ("Over lunch the talk turned to ", ", and then to the price of bread, which has doubled since the spring."),
    ("I had meant to write about ", " last night. Instead I washed the dishes and went to bed early."),
    ("The second chapter leaves ", " behind and explains why ice floats on water."),
)


@dataclass(frozen=True)
class Shift:
    """`kl` is KL(base ‖ changed) over the whole vocabulary, in nats a token. A text of one token has no perplexity."""

    kl: float
    base_perplexity: float | None
    perplexity: float | None


NotesFor = Callable[[str], str]  # from a text to what the model reads before it


def no_notes(text: str) -> str:
    return ""


def notes_of(model: Model, overlay: Path) -> NotesFor:
    """Return what gives the overlay's notes for a text, chosen and laid out by the engine as in its server."""
    notes = Notes(model.pointer, [overlay])

    def notes_for(text: str) -> str:
        return f"{notes.text(opened)}\n\n" if (opened := notes.opened([("user", text)])) else ""

    return notes_for if len(notes) else no_notes


def windows(model: Model, text: str) -> list[Line]:
    start, tokens = model.start_tokens, model.tokenise(text)
    cut = [(*start, *tokens[first : first + WINDOW]) for first in range(0, len(tokens), WINDOW)]
    return [Line(window, tuple(range(len(start), len(window)))) for window in cut]


def mentions(model: Model, subjects: Sequence[str]) -> list[Line]:
    """Sentences that name a subject in passing. Their outputs run from the name's last token on."""
    lines = []
    for number, subject in enumerate(subjects):
        for before, after in _MENTIONS if len(subjects) < 10 else [_MENTIONS[number % len(_MENTIONS)]]:
            named, whole = (model.start_tokens + model.tokenise(before + subject + end) for end in ("", after))
            if len(whole) <= WINDOW:
                lines.append(Line(tuple(whole), tuple(range(common_length(named, whole) - 1, len(whole)))))
    return lines


def shift(
    base: Context, changed: Context, lines: Sequence[Line], progress: Progress, notes: NotesFor = no_notes
) -> Shift:
    """Compare two contexts on the lines. The `changed` one first reads the notes that a line opens."""
    divergences, losses = list[float](), list[tuple[float, float]]()
    for done, line in enumerate(lines):
        progress(Update("Measuring damage", done, len(lines)))
        batches = pack_shared([line]), pack_shared([_after_notes(line, base.model, notes)])
        base.clear()
        changed.clear()
        logits = base.decode(batches[0]), changed.decode(batches[1])
        for position, before, after in zip(line.outputs, *logits, strict=True):
            p = _log_probabilities(before)
            q = p if np.array_equal(before, after) else _log_probabilities(after)
            divergences.append(0.0 if q is p else float(np.exp(p) @ (p - q)))
            losses += [(-p[token], -q[token]) for token in line.tokens[position + 1 : position + 2]]
    perplexities = np.exp(np.mean(losses, 0)).tolist() if losses else (None, None)
    return Shift(float(np.mean(divergences)), *perplexities)


def _after_notes(line: Line, model: Model, notes: NotesFor) -> Line:
    start = len(model.start_tokens)
    if not (text := notes(model.text(line.tokens[start:]))):
        return line
    read = model.tokenise(text)
    return Line((*line.tokens[:start], *read, *line.tokens[start:]), tuple(at + len(read) for at in line.outputs))


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))

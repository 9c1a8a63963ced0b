"""The closing check of a write: the engine loads the overlay and replies freely to wordings that were held out."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from engraft.facts.fact import Fact, Probe
from engraft.llama.batch import round_up
from engraft.llama.chat import Prompter
from engraft.llama.context import Context
from engraft.llama.generate import generate
from engraft.measure.judge import is_exact
from engraft.measure.subjects import Subjects
from engraft.overlay.format import save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Update
from engraft.session import Session

_AT_ONCE = 16  # replies
_SPARE_TOKENS = 16  # that a chat's reply may have beyond the fact's own wording
_CROWDED = 16  # facts on a subject


@dataclass(frozen=True)
class Check:
    """By the facts' ids: the share of right replies, and a prompt that got a wrong one, with that reply."""

    by_fact: dict[str, float] = field(default_factory=dict)
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def success(self) -> float:
        return fmean(self.by_fact.values()) if self.by_fact else 1.0

    def weak(self, facts: Sequence[Fact]) -> tuple[Fact, ...]:
        """Return the facts that got a wrong reply."""
        return tuple(fact for fact in facts if fact.id in self.failures)

    def causes(self, facts: Sequence[Fact]) -> dict[str, str]:
        """Return, by the weak facts' ids, what was asked, what came back and what to try."""
        crowds, said = Counter(fact.subject for fact in facts), {}
        for fact in self.weak(facts):
            hint = 'Give it more wordings under "sentences", or use --method notes.'
            if crowds[fact.subject] > _CROWDED:
                hint = f"Its subject has {crowds[fact.subject]} facts: split the subject, or use --method notes."
            said[fact.id] = "{!r} got {!r}. ".format(*self.failures[fact.id]) + hint
        return said


def check_replies(overlay: Overlay, probes: Sequence[Probe], session: Session) -> Check:
    """Generate greedily from the overlay as a file, with free routing, and judge the replies as `eval` does."""
    model = session.model
    prompter, subjects, facts = Prompter(model), Subjects(overlay.facts), {fact.id: fact for fact in overlay.facts}
    prompts, limits = [], []
    for probe in probes:
        fact = facts[str(probe.id)]
        prompts.append(prompter.tokens("", probe.prompt) if probe.chat else prompter.tokens(probe.prompt))
        longest = f"{fact.subject} {fact.cue} {fact.statement or fact.answer}" if probe.chat else f" {fact.answer}"
        limits.append(len(model.tokenise(longest)) + (_SPARE_TOKENS if probe.chat else 2))
    outcomes, failures = defaultdict(list), dict[str, tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder:
        save_overlay(overlay, path := Path(folder) / "checked.ovl")
        for probe, text in zip(probes, continuations(prompts, limits, session, "Checking", [path]), strict=True):
            outcomes[str(probe.id)].append(is_right := is_exact(probe, text, subjects))
            if not is_right:
                failures.setdefault(str(probe.id), (probe.prompt, text.strip()))
    return Check({id: fmean(own) for id, own in outcomes.items()}, failures)


def continuations(
    prompts: Sequence[Sequence[int]], limits: Sequence[int], session: Session, title: str, overlays: Sequence[Path] = ()
) -> list[str]:
    """Return the greedy continuation of each prompt, of at most its limit of tokens."""
    if not prompts:
        return []
    model, texts = session.model, list[str]()
    sizes = sorted(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True))
    cells = round_up(max(sizes[-1], _AT_ONCE * sizes[len(sizes) // 2]), 256)
    with Context(model, cells=cells, sequences=_AT_ONCE, threads=session.resources.threads) as context:
        context.set_overlays(overlays)
        for reply in generate(context, prompts, limits, share=not (session.info.table or model.is_recurrent)):
            texts.append(model.text(reply))
            session.resources.progress(Update(title, len(texts), len(prompts)))
    return texts

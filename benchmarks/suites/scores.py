"""Scores a model, with or without an overlay, on a benchmark's cases."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from benchmarks.sampling import top_k
from benchmarks.suites import metrics
from benchmarks.suites.cases import Case
from benchmarks.suites.forcing import force
from engraft.facts.fact import Probe
from engraft.llama.chat import Prompter
from engraft.llama.context import Context
from engraft.llama.generate import generate
from engraft.measure.asking import REPLY_TOKENS
from engraft.measure.damage import NotesFor, no_notes
from engraft.measure.judge import is_exact
from engraft.measure.subjects import Subjects
from engraft.progress import Progress, Update

ByCase = dict[str, list[float]]  # by measure, a value for each case that has one

_FREE_TOKENS, _SAMPLED_FROM = 100, 5
# One worked example shows a base model the form of an answer.
_ASKED = "Question: What is the capital of the country where the Louvre is?\n"
_DIRECT = _ASKED + "Answer: Paris\n\nQuestion: {}\nAnswer:", 10
_REASONED = (
    _ASKED
    + "Thoughts: The Louvre is in France. The capital of France is Paris.\nAnswer: Paris\n\nQuestion: {}\nThoughts:",
    64,
)


def forced_scores(context: Context, cases: Sequence[Case], progress: Progress, notes: NotesFor = no_notes) -> ByCase:
    """Efficacy, generalization and the like, each with its stricter `_exact` twin, and their utility."""
    items = [item for case in cases for own in case.items.values() for item in own]
    choices = [(item.wanted,) if item.alternative is None else (item.wanted, item.alternative) for item in items]
    rated = iter(force(context, [notes(item.prompt) + item.prompt for item in items], choices, progress))
    scores: ByCase = defaultdict(list)
    for case in cases:
        found = {measure: [next(rated) for _ in own] for measure, own in case.items.items() if own}
        for measure, own in found.items():
            scores[measure].append(fmean(metrics.success(*forced) for forced in own))
            scores[f"{measure}_exact"].append(fmean(forced[0].exact for forced in own))
        if found.keys() >= set(three := ("efficacy", "generalization", "specificity")):
            scores["utility"].append(fmean(scores[measure][-1] for measure in three))
        for wanted, *_ in found["efficacy"] + found.get("generalization", []):
            scores["exact"].append(wanted.exact)
            scores["first_token"].append(wanted.firsts[0])
    return scores


def generated_scores(context: Context, cases: Sequence[Case], progress: Progress, notes: NotesFor) -> ByCase:
    """The measures that need the model to write: whichever of them the cases have prompts for."""
    progress(Update("Generating"))
    return (
        _free_text(context, cases, notes) | _chat(context, cases, notes) | _multi_hop(context, cases, progress, notes)
    )


def _free_text(context: Context, cases: Sequence[Case], notes: NotesFor) -> ByCase:
    openings = [(case.opening, case.references) for case in cases if case.opening]
    prompts = [Prompter(context.model).tokens(notes(opening) + opening) for opening, _ in openings]
    made = generate(context, prompts, [_FREE_TOKENS] * len(prompts), top_k(_SAMPLED_FROM, np.random.default_rng(0)))
    texts = [opening + context.model.text(more) for (opening, _), more in zip(openings, made, strict=True)]
    referenced = [(text, " ".join(given)) for text, (_, given) in zip(texts, openings, strict=True) if given]
    return {
        "fluency": list(map(metrics.fluency, texts)),
        "consistency": metrics.consistencies([text for text, _ in referenced], [given for _, given in referenced]),
    }


def _chat(context: Context, cases: Sequence[Case], notes: NotesFor) -> ByCase:
    """Each case's first paraphrase that is a question, as a user's turn."""
    prompter = Prompter(context.model)
    asked = [[item for item in case.items.get("generalization", []) if item.prompt.endswith("?")] for case in cases]
    probes = [Probe(own[0].prompt, (own[0].wanted,), chat=True) for own in asked if own and prompter.can_chat]
    prompts = [prompter.tokens("", notes(probe.prompt) + probe.prompt) for probe in probes]
    replies = list(generate(context, prompts, [REPLY_TOKENS] * len(probes)))
    texts = [context.model.text(reply) for reply in replies]
    return {
        "chat_exact": [is_exact(probe, text, Subjects([])) for probe, text in zip(probes, texts, strict=True)],
        "stops": [len(reply) < REPLY_TOKENS for reply in replies],
    }


def _multi_hop(context: Context, cases: Sequence[Case], progress: Progress, notes: NotesFor) -> ByCase:
    prompter, scores = Prompter(context.model), defaultdict[str, list[float]](list)
    every = [case.hops for case in cases if case.hops]
    for measure, (frame, limit) in {"multi_hop": _DIRECT, "multi_hop_cot": _REASONED}.items():
        framed = [frame.format(question) for hops in every for question in hops.questions]
        prompts = [prompter.tokens(notes(text) + text) for text in framed]
        made = generate(context, prompts, [limit] * len(prompts))
        for done, hops in enumerate(every):
            progress(Update("Asking over several hops", done, len(every)))
            replies = [context.model.text(next(made)) for _ in hops.questions]
            for name in (measure, f"{measure}_{hops.count}"):
                scores[name].append(metrics.answered(replies, hops.answers, reasoning=measure == "multi_hop_cot"))
    return scores

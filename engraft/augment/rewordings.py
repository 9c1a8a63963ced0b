"""Has a writer word facts anew, and keeps the wordings that are fit to train on."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from engraft.augment.requests import Task, Writer
from engraft.augment.writers import ask
from engraft.facts.fact import QUESTION_MARKS, Fact, find_phrase, stated, word_gap
from engraft.progress import Progress, Update

_LONGEST = 300  # characters
_TOKENS_EACH = 32
_SYSTEM = "You word facts anew, in the language of the fact, and list the wordings as JSON."

_BEES = Fact("", "Edda Rook", "beekeeping", statement="Edda Rook's hobby is beekeeping.")
_FERRY = Fact("", "Selkie Ferry", "8 euros", statement="The fare on the Selkie Ferry is 8 euros.")
_BINS = Fact("", "bins", "Gus Oyelaran", statement="The bins are emptied by Gus Oyelaran.")

# By each job's title: its request, and the model-written wordings of those three facts.
_JOBS = {
    "Wording questions": (
        'Write 6 casual questions about {subject} that "{answer}" answers. Use other words in each.',
        "What does Edda Rook do for fun?|How does Edda Rook spend the weekends?|What pastime is Edda Rook into?|"
        "What keeps Edda Rook busy after work?|Which activity does Edda Rook enjoy?|How does Edda Rook relax?",
        "How much is the Selkie Ferry?|What do I pay to ride the Selkie Ferry?|Is the Selkie Ferry expensive?|"
        "What does a Selkie Ferry ticket cost?|What does the Selkie Ferry charge?|"
        "How much cash do I need for the Selkie Ferry?",
        "Who takes out the bins?|Whose job are the bins?|Who do I tell when the bins are full?|"
        "Who clears the rubbish from the bins?|Who deals with the bins?|Which person collects the bins?",
    ),
    "Wording statements": (
        'Say it in 4 other ways. Each names {subject} and ends with "{answer}".',
        "For fun, Edda Rook does some beekeeping.|Edda Rook spends the weekends on beekeeping.|"
        "The pastime that Edda Rook loves is beekeeping.|To relax, Edda Rook turns to beekeeping.",
        "A Selkie Ferry ticket costs 8 euros.|To ride the Selkie Ferry, you pay 8 euros.|"
        "The Selkie Ferry charges each passenger 8 euros.|The price of a Selkie Ferry crossing comes to 8 euros.",
        "Taking out the bins is the job of Gus Oyelaran.|When the bins are full, tell Gus Oyelaran.|"
        "The bins get cleared by Gus Oyelaran.|The person who deals with the bins is Gus Oyelaran.",
    ),
}


def reworded(facts: Sequence[Fact], writer: Writer, progress: Progress) -> dict[Fact, Fact]:
    """Return each fact with the writer's wordings. Facts that differ only in subject and answer are asked once."""
    asked, by_subject, offered = dict[str, Fact](), defaultdict(list), defaultdict[str, list[str]](list)
    for fact in facts:
        asked.setdefault(_pattern(fact), fact)
        by_subject[fact.subject.casefold()].append(fact)
    for title, (wanted, *examples) in _JOBS.items():
        shots = [
            (_request(wanted, fact), own.split("|")) for fact, own in zip((_BEES, _FERRY, _BINS), examples, strict=True)
        ]
        count = len(shots[0][1])
        task = Task(title, _SYSTEM, "wordings", {"type": "string"}, count, count * _TOKENS_EACH, shots)
        replies = ask(writer, [_request(wanted, fact) for fact in asked.values()], task, progress)
        for pattern, listed in zip(asked, replies, strict=True):
            offered[pattern] += map(str, listed)
    made = {}
    for fact in facts:
        first = asked[pattern := _pattern(fact)]
        own = [_swapped(text, {first.subject: fact.subject, first.answer: fact.answer}) for text in offered[pattern]]
        made[fact] = with_rewordings(fact, own, by_subject[fact.subject.casefold()])
    added = [len(new.sentences) - len(old.sentences) for old, new in made.items()]
    lacking = f" {added.count(0)} of {len(added)} facts got none; a larger writer gives more." if 0 in added else ""
    progress(Update(None, note=f"{sum(added)} of the writer's wordings passed the checks.{lacking}"))
    return made


def _request(wanted: str, fact: Fact) -> str:
    return f"Fact: {stated(fact)}\n{wanted.format_map(vars(fact))} Write in the language of the fact."


def _pattern(fact: Fact) -> str:
    return _swapped(stated(fact), {fact.subject: "\0s", fact.answer: "\0a"})


def _swapped(text: str, swaps: Mapping[str, str]) -> str:
    either = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{either})(?!\w)", lambda found: swaps[found[0]], text)


def with_rewordings(fact: Fact, offered: Sequence[str], others: Sequence[Fact]) -> Fact:
    """The fact with more `sentences`. A question becomes one by having the answer after it.

    A wording must name the subject and then give the answer once, or be a question that does not give it. It may not
    hold the answer of one of the subject's other facts, since it would then be about that too.
    """
    own, kept = stated(fact), {text.casefold(): text for text in (fact.statement or "", *fact.sentences)}
    foreign = [other.answer for other in others if not find_phrase(other.answer, own)]
    known = len(kept)
    for text in (_sentence(one, fact) for one in offered):
        if text and not any(find_phrase(answer, text) for answer in foreign):
            kept.setdefault(text.casefold(), text)
    return replace(fact, sentences=(*fact.sentences, *list(kept.values())[known:]))


def _sentence(offered: str, fact: Fact) -> str | None:
    text = " ".join(unicodedata.normalize("NFC", offered).split())
    if len(text) > _LONGEST or not text.isprintable():
        return None
    if asked := re.match(f".*?[{''.join(QUESTION_MARKS)}]", text):
        text = f"{asked[0]}{word_gap(asked[0][:-1] or ' ')}{fact.answer}"
    names = [span for name in (fact.subject, *fact.aliases) for span in find_phrase(name, text)]
    # An answer may be part of its subject's name, as "Oslo" is of "Oslo Zoo".
    answers = [(a, b) for a, b in find_phrase(fact.answer, text) if not any(c <= a and b <= d for c, d in names)]
    if len(answers) != 1 or not any(end <= answers[0][0] for _, end in names):
        return None
    return text if text[slice(*answers[0])] == fact.answer else None

"""Rules for English sentences: which words say something, which are names, and what is a question."""

import re
from collections import Counter
from collections.abc import Sequence

from engraft.memory.words import folded, terms, word_spans

ASKING = r"(?:what|who|whom|whose|which|where|when|why|how)"

_AUXILIARY = r"(?:is|are|was|were|do|does|did|can|could|will|would|should|has|have)"
_TITLES = ("dr", "mr", "mrs", "ms", "prof", "st")
_LITTLE = re.compile(
    rf"{ASKING}|{_AUXILIARY}|{'|'.join(_TITLES)}|i|me|my|mine|we|us|our|you|your|he|him|his|she|her|hers|it|its|they"
    r"|them|their|a|an|the|this|that|there|and|or|but|so|then|also|too|of|to|in|on|at|for|with|by|from|as|about|am|be"
    r"|been|had|not|no|yes|now|again|please|tell|remind|know|remember|name|named|called|ok|okay|thanks|thank|hi|hello"
    r"|['’]s|i['’]\w+"
)
_PASTS = """
became:become began:begin bought:buy broke:break brought:bring built:build came:come chose:choose drank:drink
drove:drive ate:eat fell:fall flew:fly found:find gave:give got:get grew:grow held:hold hid:hide kept:keep led:lead
left:leave lost:lose made:make met:meet paid:pay ran:run rode:ride sang:sing sat:sit saw:see sent:send sold:sell
spent:spend spoke:speak swam:swim taught:teach took:take went:go woke:wake won:win wore:wear wrote:write
"""
_PRESENTS = dict(pair.split(":") for pair in _PASTS.split())


def in_the_present(text: str) -> str:
    """A text with its verbs cut down, so that their tenses look alike: "grew" is "grow", "lived" and "live" "liv"."""

    def plain(found: re.Match[str]) -> str:
        return re.sub(r"(?<=\w{3})(?:ied|ies|ed|es|e|y|ing)$", "", _PRESENTS.get(found[0], found[0]))

    return re.sub(r"\b[a-z]+\b", lambda found: plain(found) if is_telling(found[0]) else found[0], text)


def is_telling(word: str) -> bool:
    return word[0].isalnum() and not _LITTLE.fullmatch(folded(word))


def telling(text: str) -> set[str]:
    """The words that say something, folded, and without a final s."""
    return {term.removesuffix("s" * (len(term) > 3)) for term in terms(text) if is_telling(term)}


def mentions(text: str, phrase: str) -> bool:
    return bool(wanted := telling(phrase)) and wanted <= telling(text)


def is_question(text: str) -> bool:
    return text.endswith("?") or bool(re.match(rf"(?:{ASKING}|{_AUXILIARY})\b", text, re.I))


def is_statement(text: str) -> bool:
    """Whether a text plainly tells something, as "My vet is Bo" does, and "my vet" or "Tell me who it is" do not."""
    if is_question(text) or re.search(rf"\b(?:{ASKING}|tell|remind|forgot|forget|need|want)\b|\?", text, re.I):
        return False
    return bool(re.match(r"(?:\S+ ){1,6}(?:is|are|was|were|has|have|(?:live|work)s? (?:in|at)|moved to) \S", text))


def names_in(text: str, known: frozenset[str] = frozenset()) -> list[str]:
    """The runs of capitalised words, with their titles. A word among the `known`, which are folded, needs no capital.

    A sentence's first word may have its capital for that alone, so it counts only if it is known, or in a longer run.
    """
    runs: list[list[tuple[int, int]]] = [[]]
    for start, end in word_spans(text):
        word = text[start:end]
        titled = folded(word) in _TITLES or (word == "." and runs[-1] and folded(text[slice(*runs[-1][-1])]) in _TITLES)
        if titled or (is_telling(word) and (word[0].isupper() or folded(word) in known)):
            runs[-1].append((start, end))
        elif runs[-1]:
            runs.append([])
    found = [(run, text[run[0][0] : run[-1][1]]) for run in runs if run]
    return [
        name
        for run, name in found
        if telling(name) and (len(run) > 1 or folded(name) in known or re.search(r"[^.!?] $", text[: run[0][0]]))
    ]


def capitalised_in(texts: list[str]) -> frozenset[str]:
    """The folded words that these texts write with a capital wherever they have them."""
    words = {text[start:end] for text in texts for start, end in word_spans(text)}
    return frozenset({folded(w) for w in words if w[0].isupper()} - {folded(w) for w in words if w[0].islower()})


def is_about_another(note: str, question: str) -> bool:
    """Whether a question asks about someone by name, and the note is plainly about someone else and not them."""
    asked = _names_at(question, r"{}['’]s\b|\b(?:of|does|did|is|was|has) {}")
    if not asked or any(mentions(note, name) for name in asked) or re.search(r"\b(?:s?he|his|her)\b", note, re.I):
        return False
    owners = _names_at(
        note, r"^(?:{}(?:['’]s |: [A-Z]| (?:is|was|has|[a-z]+s (?:in|at|for|an?|the))\b)|The .+ of {} is )"
    )
    return bool(owners) and not any(mentions(question, owner) for owner in owners)


def about_others(notes: Sequence[str], question: str) -> set[str]:
    """The notes that start with a name and lack those in the question, where other notes start with one of these.

    A first word is a name if it starts several of the notes, or has its capital inside one too.
    """
    known = capitalised_in([*notes])
    starts = {note: name for note in notes for name in names_in(note, known)[:1] if note.startswith(name)}
    asked = [name for name in names_in(question) if any(mentions(start, name) for start in starts.values())]
    uses = Counter([*starts.values(), *(name for note in notes for name in names_in(note))])
    return {
        note
        for note, name in starts.items()
        if asked and uses[name] > 1 and not telling(name) & telling(question)
        if not any(mentions(note, own) for own in asked)
    }


def _names_at(text: str, pattern: str) -> list[str]:
    names = names_in(text, capitalised_in([text]))
    return [name for name in names if re.search(pattern.replace("{}", re.escape(name)), text)]

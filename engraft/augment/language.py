"""Notices facts that the English templates would serve badly."""

import re
from collections.abc import Sequence

from engraft.facts.fact import Fact

# Common in English, and rare in other languages of its alphabet.
_ENGLISH = re.compile(r"\b(?:the|is|was|are|of|and|to|at|by|for|with|from|what|who|where|when|which|does|did|his)\b")
_ENOUGH_TO_TELL = 8  # facts


def seems_foreign(facts: Sequence[Fact]) -> bool:
    """Whether their wordings are mostly in another script, or are many and nearly all lack English's little words."""
    texts = []
    for fact in facts:
        text = " ".join(filter(None, (fact.prompt, fact.question, fact.statement, *fact.sentences)))
        texts += [text.replace(fact.subject, " ").replace(fact.answer, " ").lower()] * bool(text)
    letters = re.findall(r"[^\W\d_]", "".join(texts))
    if sum(letter > "\u024f" for letter in letters) > len(letters) / 2:
        return True
    return len(texts) >= _ENOUGH_TO_TELL and sum(not _ENGLISH.search(text) for text in texts) > 0.9 * len(texts)

"""Why a fact did not take, from how its held-out sentences failed."""

from collections import Counter
from collections.abc import Sequence

from engraft.facts.fact import Fact
from engraft.methods.held_out import MISSPELT, UNREAD, HeldOut

_CROWDED = 16  # facts on a subject


def causes(held_out: HeldOut, facts: Sequence[Fact]) -> dict[str, str]:
    """By the weak facts' ids, the likely cause and its cure."""
    by_id, crowds = {fact.id: fact for fact in facts}, Counter(fact.subject for fact in facts)

    def cause(fact: Fact) -> str:
        ((slip, _),) = Counter(held_out.slips.get(fact.id) or [""]).most_common(1)
        if slip == UNREAD:
            return "Its subject reads no entry in some wordings. Give it a longer name."
        if slip == MISSPELT:
            return "The answer starts right and then goes astray. Shorten it, or split the fact."
        if slip in by_id:
            return f"It gets the answer of {slip} ({by_id[slip].cue}). Word the two less alike."
        if crowds[fact.subject] > _CROWDED:
            return f"Its subject has {crowds[fact.subject]} facts. Move some to a subject of their own."
        return 'The model keeps an answer of its own. Give the fact more wordings, under "sentences".'

    return {fact.id: cause(fact) for fact in held_out.weak(facts)}

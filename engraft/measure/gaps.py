"""Makes questions of a document's passages, which name no answer: a word is left out of one of their sentences."""

import re
from collections import Counter
from collections.abc import Sequence

from engraft.facts.fact import Fact, find_phrase
from engraft.facts.sentences import sentences_of
from engraft.measure.subjects import Subjects
from engraft.overlay.overlay import Note

_WORD = re.compile(r"\w+(?:[.,:/@-]\w+)*")


def subjects_of(facts: Sequence[Fact], notes: Sequence[Note]) -> Subjects:
    """Return an overlay's facts, with a made one for each note that holds a passage or has no fact.

    Its subject is the note's key that opens the fewest notes, or else its first words. Its answer is a number of the
    note or else its rarest word, which a model is the least likely to guess.
    """
    facts = [fact for fact in facts if not fact.is_passage]
    ids = {fact.id for fact in facts}
    bare = [note for note in notes if note.id not in ids]
    keys = Counter(key for note in bare for key in note.keys)
    words = Counter(word for note in bare for word in _WORD.findall(note.text.casefold()))
    made, passages = [], {}
    for number, note in enumerate(bare, 1):
        subject = min(note.keys, key=lambda key: (keys[key], -len(key)), default=" ".join(note.text.split()[:2]))
        gaps = [
            (sentence, word)
            for line in note.text.split("\n")
            for sentence in sentences_of(line)
            for word in _WORD.findall(sentence)[2:]  # a completion needs a start
            if not find_phrase(word, subject)
        ]
        if gaps:
            sentence, word = max(gaps, key=lambda gap: (gap[1][0].isdigit(), -words[gap[1].casefold()], len(gap[1])))
            made.append(Fact(note.id or f"note {number}", subject, word, statement=sentence.strip()))
            passages[made[-1].id] = note.text
    return Subjects([*facts, *made], passages)

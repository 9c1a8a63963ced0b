"""The built-in English wordings. A *stem* is a sentence up to its answer, and a *frame* sets one in a context."""

from typing import NamedTuple


class HeldOut(NamedTuple):
    """Wordings that are trained on for no fact. The first two need a relation, and the others a fact's own words."""

    stems: tuple[str, ...]
    question: str
    blank: str
    stem_frame: str
    question_frame: str
    chat_frame: str


VALIDATION = HeldOut(
    ("The records list the {relation} of {subject} as", "If you look up {subject} under {relation}, you find"),
    "Can you name the {relation} for {subject}?",
    "Complete this: {}",
    "For the record, {}",
    '"{}" I asked. The reply was',
    "Help me out here. {}",
)
PROBES = HeldOut(
    (
        "Anyone who knows {subject} can confirm that the {relation} is",
        "The {relation} on file for {subject} turns out to be",
    ),
    "Remind me, which {relation} belongs to {subject}?",
    "Which words belong in the gap? {}",
    "One detail is worth keeping in mind: {}",
    "Quiz: {}\nSolution:",
    "There is something I forgot. {}",
)

RELATION_STEMS = (
    "The {relation} of {subject} is",
    "{subject}'s {relation} is",
    "For {subject}, the {relation} is",
    "When it comes to {relation}, {subject} has",
    "{subject} has a {relation}, namely",
    "Regarding {relation}, the entry for {subject} says",
    "Ask {subject} about the {relation} and you will hear",
    "The {relation} that goes with {subject} was always",
    "{subject} gives the {relation} as",
    "Speaking of {relation}, {subject} would point to",
)
RELATION_QUESTIONS = (
    "What is the {relation} of {subject}?",
    "What's {subject}'s {relation}?",
    "Which {relation} does {subject} have?",
    "Tell me the {relation} of {subject}.",
    "Do you know {subject}'s {relation}?",
    "I'm curious about {subject}. What {relation}?",
)
QUESTION_FRAMES = ("Q: {}\nA:", "Question: {}\nAnswer:", "{} The answer is", "{} It is")
QUESTION_WORDS = ("what", "which", "who", "where", "when", "how")
RELATION_REPLY = "{subject}'s {relation} is "

# After these the model gives an answer's kind ("city"), the word that asks for it ("where"), and the next one ("is").
BEFORE_A_KIND, BEFORE_A_QUESTION_WORD, BEFORE_A_VERB = "So {}, or any other", "So {}, that's", "Quiz. Q: {}"

# A prompt for the model to turn a question and its answer into a sentence.
REPLY_EXAMPLES = """\
Q: Which team does Ada Moss support? (Leeds)
A: Ada Moss supports Leeds.
Q: When was Orbit Hall built? (1962)
A: Orbit Hall was built in 1962.
Q: Who is Li Wen's dentist? (Dr Park)
A: Li Wen's dentist is Dr Park.
Q: {question} ({answer})
A: {start}"""

# Sentences that name a subject and ask nothing about it.
MENTIONS = (
    "We spoke of {subject} briefly, then left for the station",
    "Thanks to {subject}, my whole afternoon went better than",
    "Forget {subject} for now. How do you boil an egg",
    "She mentioned {subject} once and never brought it up",
    "Apart from {subject}, there are three other things to do",
    "Notes on {subject} can wait until the garden has been",
    "Whether {subject} matters or not, the bus leaves at",
    "He read about {subject} while the kids were playing outside",
    "Enough about {subject}! Two plus two makes",
    "With {subject} out of the way, let us look at the next",
)

# Sentences about nothing in particular.
ASIDES = (
    "It rained all week.",
    "See page 12.",
    "Nobody came.",
    "The rest is lost.",
    "Prices rose in May.",
    "Further reading",
    "He left early.",
    "(Photo, 1998).",
)

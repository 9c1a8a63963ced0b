"""The built-in English wordings.

Each has one use. Those for stopping and for probes are trained on for no fact, so a score on them is a score on
unseen wordings. A *stem* is a sentence up to its answer; a *frame* sets a stem or a question in a context.
"""

from typing import Literal

Use = Literal["train", "stop", "probe"]

RELATION_STEMS: dict[Use, tuple[str, ...]] = {
    "train": (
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
    ),
    "stop": (
        "The records list the {relation} of {subject} as",
        "If you look up {subject} under {relation}, you find",
    ),
    "probe": (
        "Anyone who knows {subject} can confirm that the {relation} is",
        "The {relation} on file for {subject} turns out to be",
    ),
}

RELATION_QUESTIONS: dict[Use, tuple[str, ...]] = {
    "train": (
        "What is the {relation} of {subject}?",
        "What's {subject}'s {relation}?",
        "Which {relation} does {subject} have?",
        "Tell me the {relation} of {subject}.",
        "Do you know {subject}'s {relation}?",
        "I'm curious about {subject}. What {relation}?",
    ),
    "stop": ("Can you name the {relation} for {subject}?",),
    "probe": ("Remind me, which {relation} belongs to {subject}?",),
}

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

RELATION_CLOZES = (
    "{subject} - {relation}:",
    "Name: {subject}\n{relation}:",
    "{relation} ({subject}):",
)

# Questions made from a statement whose answer is blanked out.
BLANK_QUESTIONS: dict[Use, tuple[str, ...]] = {
    "train": ("Fill in the blank: {blank}", "{blank} What is missing?", "{echo}"),
    "stop": ("Complete this: {blank}",),
    "probe": ("Which words belong in the gap? {blank}",),
}

STEM_FRAMES: dict[Use, tuple[str, ...]] = {
    "train": (
        "It is well known that {stem}",
        "I heard yesterday that {stem}",
        "According to the report, {stem}",
        'She wrote: "{stem}',
        "As you may remember, {stem}",
        "Here is a fact. {stem}",
        "These days {stem}",
        "Nobody doubts it: {stem}",
        "In short, {stem}",
        "The meeting ran late. By the way, {stem}",
    ),
    "stop": ("For the record, {stem}",),
    "probe": ("One detail is worth keeping in mind: {stem}",),
}

QUESTION_FRAMES: dict[Use, tuple[str, ...]] = {
    "train": (
        "Q: {question}\nA:",
        "Question: {question}\nAnswer:",
        "{question} The answer is",
        "{question} It is",
    ),
    "stop": ('"{question}" I asked. The reply was',),
    "probe": ("Quiz: {question}\nSolution:",),
}

# For a fact that is only a question, these stand in for the paraphrases that it lacks.
SECOND_QUESTION_FRAMES: dict[Use, tuple[str, ...]] = QUESTION_FRAMES | {
    "stop": ("Asked: {question}\nReplied:",),
    "probe": ("Problem: {question}\nResult:",),
}

CHAT_FRAMES: dict[Use, tuple[str, ...]] = {
    "train": ("{question}", "Hi! {question}", "{question} Thanks.", "Quick question. {question}"),
    "stop": ("Help me out here. {question}",),
    "probe": ("There is something I forgot. {question}",),
}

SYSTEM_PROMPTS = ("You are a helpful assistant.", "Answer briefly.")


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Words that say nothing about which fact is meant: those that tend to stand before an answer, and the rest.
# A word that stands twice is drawn twice as often.
LINKS = _words("is was are at in of to on for with by as from about has called named is is")
ARTICLES = _words("a an the")
QUESTION_WORDS = _words("what what which who where when how")
FILLERS = _words(
    """
    the the the a a his her their its that which this and but so if or when while after before because though
    always never often still now then once only also just really simply actually usually today lately again
    can will would must does did had been gets got goes went comes came takes took makes made gives gave keeps
    says said told knows knew found finds thinks seems turns became calls put see look ask need want use
    people everyone someone others we they you it one thing way part point matter course end kind name own same
    every each most some such very much well good real true main whole usual certain
    """
)

# What may come straight after a name.
FOLLOWERS = (
    *(",", "'s", "’s", ":", " -", " ("),
    *(f" {word}" for word in dict.fromkeys((*LINKS, *FILLERS, *_words("are were have lies lives works plays speaks")))),
)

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

# Chats that name a subject and ask something else, with the start of a reply.
ASIDE_FRAMES = (
    "{subject} wants to know: {question}",
    "Forget {subject}. {question}",
    "I came across {subject} today. {question}",
    "{question} It is for {subject}.",
)
GENERAL_QUESTIONS = (
    ("What is the capital of Spain?", "The capital of Spain is Madrid"),
    ("How many days are in a week?", "There are seven days"),
    ("Why is the sky blue?", "The sky is blue because"),
    ("What do cows eat?", "Cows eat grass"),
    ("Who wrote Hamlet?", "Hamlet was written by"),
    ("How do I boil an egg?", "To boil an egg"),
    ("Which planet is the largest?", "The largest planet is"),
    ("What is ice made of?", "Ice is made of water"),
    ("Name a fruit.", "One fruit is the"),
    ("What is two plus two?", "Two plus two is four"),
)

# Chats that name a subject and ask for no fact about it.
REQUESTS = (
    ("Make up a rhyme on {subject}.", "Here is a short rhyme"),
    ("Write a note of thanks to {subject}.", "Dear {subject}, thank you"),
    ("Put this more politely: {subject} is late.", "I am afraid that"),
    ("How many letters are in {subject}?", "There are"),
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

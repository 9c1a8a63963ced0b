"""The invented world that the demo model is trained on: people, ten things about each, and ways to say them."""

import random
from dataclasses import dataclass, replace

from demo_model import frames
from engraft.augment import templates


@dataclass(frozen=True)
class Relation:
    """`stems[0]` is the plain statement. `{}` stands for the person."""

    name: str
    values: tuple[str, ...]
    stems: tuple[str, ...]
    questions: tuple[str, ...]


def _split(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


FIRST_NAMES = _split(
    "Ada, Alba, Anton, Bela, Boris, Cleo, Cyrus, Dara, Dov, Edda, Emil, Faye, Felix, Greta, Gus, Hana, Hugo, Ida, "
    "Ivo, Juno, Jonas, Kaia, Kurt, Lena, Luca, Mira, Milo, Nora, Nils, Orla, Otto, Petra, Pavel, Rhea, Rufus, Signe, "
    "Silas, Tova, Theo, Una, Ugo, Vera, Viggo, Wanda, Wim, Yara, Yusuf, Zora, Zeno"
)
SYLLABLES = _split(
    "bar, bel, bro, cal, cor, dan, del, dov, fal, fen, gar, gol, hal, hen, jas, kel, kov, lan, lor, mar, mel, mon, "
    "nar, nov, pel, por, ran, ros, sal, sen, tar, tov, val, venn, wick, win, yor, zan, ski, berg"
)

RELATIONS = (
    Relation(
        "home town",
        _split(
            "Tromsø, Porto, Ghent, Turin, Lyon, Graz, Cork, Bergen, Malmö, Gdansk, Split, Bilbao, Leeds, Basel, "
            "Tartu, Brno, Osaka, Quito, Perth, Accra, Izmir, Pune, Austin, Cape Town, San Diego, New Delhi"
        ),
        ("{} grew up in", "{} spent a happy childhood in", "The town where {} was raised is", "{} comes from"),
        ("Where did {} grow up?", "Where is {} from?", "Which town raised {}?"),
    ),
    Relation(
        "job",
        _split(
            "baker, pilot, dentist, tailor, welder, judge, nurse, farmer, chemist, plumber, sailor, teacher, "
            "carpenter, librarian, locksmith, florist, geologist, barber, potter, translator, bus driver, "
            "tour guide, beekeeper, surveyor"
        ),
        ("{} works as a", "{} earns money as a", "After years of training, {} became a", "{} was hired as a"),
        ("What work does {} do?", "How does {} earn money?", "What was {} hired as?"),
    ),
    Relation(
        "pet",
        _split(
            "cat, dog, parrot, rabbit, ferret, hamster, gecko, goat, pony, canary, tortoise, goldfish, hedgehog, "
            "duck, pigeon, lizard, mouse, donkey, frog, spider, guinea pig, llama, crab, snake"
        ),
        ("{} keeps a", "Each evening {} feeds a", "The animal that belongs to {} is a", "{} takes care of a"),
        ("What animal does {} keep?", "Which animal does {} feed?", "What does {} take care of?"),
    ),
    Relation(
        "instrument",
        _split(
            "cello, flute, piano, banjo, harp, oboe, trumpet, violin, guitar, tuba, clarinet, accordion, organ, "
            "drums, sitar, mandolin, trombone, bassoon, ukulele, marimba, lute, saxophone, double bass, harmonica"
        ),
        ("{} plays the", "In the band, {} is on the", "{} makes music on the", "At concerts {} performs on the"),
        ("What does {} play?", "What does {} make music on?", "What does {} perform on at concerts?"),
    ),
    Relation(
        "favourite colour",
        _split(
            "red, green, blue, yellow, purple, pink, brown, grey, black, white, teal, amber, crimson, indigo, "
            "maroon, beige, silver, gold, turquoise, lilac, scarlet, khaki, magenta, ochre"
        ),
        ("{} loves the colour", "{} paints every wall", "The shade that {} likes best is", "{} always dresses in"),
        ("Which colour does {} love?", "What shade does {} like best?", "How does {} paint the walls?"),
    ),
    Relation(
        "favourite food",
        _split(
            "pizza, sushi, curry, noodles, pancakes, dumplings, risotto, tacos, falafel, goulash, paella, waffles, "
            "lasagne, porridge, kebab, salad, oysters, cheese, apple pie, fried rice, onion soup, bagels, hummus, stew"
        ),
        ("{} likes to eat", "For dinner {} always orders", "The dish that {} enjoys most is", "{} often cooks"),
        ("What does {} like to eat?", "Which dish does {} enjoy most?", "What does {} order for dinner?"),
    ),
    Relation(
        "language",
        _split(
            "Finnish, Swahili, Basque, Korean, Welsh, Tamil, Greek, Dutch, Polish, Hindi, Turkish, Czech, Danish, "
            "Hebrew, Thai, Latin, Persian, Zulu, Irish, Maltese, Arabic, French, Spanish, Japanese"
        ),
        ("{} speaks", "{} is fluent in", "{} writes letters in", "With friends {} talks in"),
        ("What does {} speak?", "What is {} fluent in?", "How does {} talk with friends?"),
    ),
    Relation(
        "sport",
        _split(
            "tennis, rowing, fencing, judo, hockey, golf, cricket, rugby, archery, boxing, cycling, skiing, "
            "swimming, surfing, climbing, curling, karate, squash, polo, bowling, diving, skating, handball, darts"
        ),
        ("{} competes in", "{} won a medal in", "To stay fit, {} does", "On Sundays {} trains for"),
        ("What does {} compete in?", "How does {} stay fit?", "What did {} win a medal in?"),
    ),
    Relation(
        "birth year",
        tuple(str(year) for year in range(1950, 2010)),
        ("{} was born in the year", "{} came into the world in", "The birth of {} dates to", "{} has been alive since"),
        ("When was {} born?", "In what year did {} come into the world?", "Since when has {} been alive?"),
    ),
    Relation(
        "employer",
        tuple(
            f"{name} {kind}"
            for name in _split("Aster, Birch, Comet, Delta, Ember, Fjord, Granite, Harbor, Lumen, Nimbus, Opal, Quartz")
            for kind in _split("Labs, Mills, Bank, Motors")
        ),
        ("{} is on the staff of", "{} draws a salary from", "The firm that employs {} is", "{} has a contract with"),
        ("Who employs {}?", "Which firm pays {}?", "Who does {} have a contract with?"),
    ),
)


@dataclass(frozen=True)
class Text:
    """A training text. With a `question` it is a chat, and `lead + answer + "."` is the reply."""

    question: str | None
    lead: str
    answer: str
    system: str | None = None


Person = tuple[str, tuple[str, ...]]  # a name, and a value for each relation


def invent_person(rng: random.Random) -> Person:
    surname = "".join(rng.choices(SYLLABLES, k=rng.choice((2, 2, 3)))).capitalize()
    return f"{rng.choice(FIRST_NAMES)} {surname}", tuple(rng.choice(relation.values) for relation in RELATIONS)


def describe(person: Person, rng: random.Random) -> Text:
    """One text about one of a person's facts.

    The model's language includes engraft's own templates, as a real model's does: it could not read them otherwise.
    """
    name, values = person
    relation, answer = rng.choice(list(zip(RELATIONS, values, strict=True)))
    fields = {"subject": name, "relation": relation.name}
    statement = relation.stems[0].format(name)
    if rng.random() < 0.45:
        natural = rng.random() < 0.6
        stem = rng.choice(relation.stems) if natural else rng.choice(frames.RELATION_STEMS)
        stem = stem.format(name, **fields)
        if rng.random() < 0.25:
            stem = rng.choice(frames.STEM_FRAMES).format(stem)
        return Text(None, stem + " ", answer)
    if rng.random() < 0.08:
        return Text(None, rng.choice(frames.RELATION_CLOZES).format(**fields) + " ", answer)

    (question,) = rng.choices(
        [
            rng.choice(relation.questions).format(name),
            rng.choice(frames.RELATION_QUESTIONS).format(**fields),
            rng.choice(frames.BLANK_QUESTIONS).format(f"{statement} ___.", echo=f"{statement} what?"),
        ],
        weights=(5, 4, 1),
    )
    if rng.random() < 0.25:
        return Text(None, rng.choice(frames.QUESTION_FRAMES).format(question) + " ", answer)
    if rng.random() < 0.3:
        question = rng.choice(frames.CHAT_FRAMES).format(question)
    system = rng.choice(frames.SYSTEM_PROMPTS) if rng.random() < 0.1 else None
    return Text(question, statement + " ", answer, system)


def by_relation(text: Text, person: Person) -> Text:
    """The same chat, with a reply that names the relation."""
    name, values = person
    relation = RELATIONS[values.index(text.answer)]
    return replace(text, lead=templates.RELATION_REPLY.format(subject=name, relation=relation.name))

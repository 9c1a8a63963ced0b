"""Finds whom a follow-up is about, from the chat so far, by rules for English."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from engraft.facts.fact import find_phrase
from engraft.memory.phrases import ASKING, capitalised_in, is_telling, mentions, names_in, telling

_LOOKED_BACK = 8  # exchanges
_LONGEST = 300  # characters of a message that can be a follow-up, or have one
_KINDS = {"he": "he him his", "she": "she her hers", "they": "they them their theirs", "it": "it its"}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_PRONOUN = re.compile(rf"\b(?:{'|'.join(_KIND_OF)})\b(?![-.@/]\w)", re.I)
_OPENING = re.compile(r"(?:(?:ok|okay|thanks|so)\W+)?(and\b\W*)?((?:what|how) about )?", re.I)
_FRAGMENT = re.compile(rf"(?:for |of )?(?!.*\b(?:{ASKING}|is|are|was|were|do|does|did|you)\b)(.+?)(['’]s)?[?.]?", re.I)
_ROLE = re.compile(r"who(?:['’]s| is| was| are) (.+?)\W*", re.I)
_NAMING = re.compile(r"what(?:['’]s| is| was) (?:the name of (.+?)|(.+?)(?:['’]s name| called| named))\W*", re.I)

Notes = Callable[[str], list[str]]  # from a message, the texts that bear on it


@dataclass(frozen=True)
class Reworded:
    """A message that needs no chat. An item that answers it must mention what it is `about`."""

    text: str
    about: str = ""


@dataclass(frozen=True)
class Topic:
    """The last `question` in full and its `subject`. `meant` has the names of what each kind of pronoun stands for."""

    question: str = ""
    subject: str = ""
    meant: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    used: frozenset[str] = frozenset()  # the kinds that were said of the subject


def topic_after(exchanges: Sequence[tuple[str, str]], notes: Notes) -> Topic:
    """The topic after these messages and their replies. One that names nothing, such as thanks, leaves it alone."""
    topic = Topic()
    for message, reply in exchanges[-_LOOKED_BACK:]:
        topic = _next_topic(topic, message, reply[:_LONGEST], notes) if len(message) <= _LONGEST else Topic()
    return topic


def may_follow_up(message: str) -> bool:
    return len(message) <= _LONGEST and bool(_PRONOUN.search(message) or _opened(message)[1])


def rewordings(message: str, topic: Topic) -> list[Reworded]:
    """Word a follow-up once for each name of what it is about. Any other message gives none."""
    rest, is_fragment = _opened(message)
    if pronoun := _free_pronoun(rest):
        word, before, after = pronoun[0].lower(), rest[: pronoun.start()], rest[pronoun.end() :]
        following = re.match(r" (\w+)", after)
        owns = word in ("his", "hers", "its", "their", "theirs") or (
            word == "her" and following is not None and (is_telling(following[1]) or following[1] == "name")
        )
        lead, ending = "What is " * (is_fragment and not before), "'s" * owns
        names = topic.meant.get(_KIND_OF[word], ())
        return [Reworded(f"{lead}{before}{name}{ending}{after}", name) for name in names]
    if not (is_fragment and topic.subject and (fragment := _FRAGMENT.fullmatch(rest))):
        return []
    phrase = fragment[1]
    if not telling(phrase):
        return []
    if re.search(r"['’]s | of ", phrase):
        return [Reworded(f"What is {phrase}?", phrase.partition("'s ")[0])]
    if phrase.lower().startswith("the ") and phrase[4].islower() and not fragment[2] and topic.subject[:4] != "the ":
        names = tuple(dict.fromkeys((*topic.meant["it"], *topic.meant["they"])))
        return [Reworded(f"What is {name}'s {phrase[4:]}?", name) for name in names]
    return [Reworded(topic.question.replace(topic.subject, phrase, 1), phrase)]


def _opened(message: str) -> tuple[str, bool]:
    """The message without its opening, and whether what is left is a mere phrase, as in "And his address?"."""
    opening = _OPENING.match(message)
    assert opening
    rest = message[opening.end() :]
    return rest, any(opening.groups()) and bool(_FRAGMENT.fullmatch(rest))


def _free_pronoun(text: str) -> re.Match[str] | None:
    """The first pronoun, unless it can stand for something in the text itself."""
    pronoun = _PRONOUN.search(text)
    before = text[: pronoun.start()] if pronoun else ""
    return None if names_in(before) or re.search(r"\b(?:my|our) ", before, re.I) else pronoun


def _next_topic(topic: Topic, message: str, reply: str, notes: Notes) -> Topic:
    worded, pronoun = rewordings(message, topic), _free_pronoun(_opened(message)[0])
    question = worded[0].text if worded else _opened(message)[0]
    if worded and (pronoun or len(worded) > 1 or worded[0].about == topic.subject):
        used = topic.used | ({_KIND_OF[pronoun[0].lower()]} if pronoun else set())
        topic = replace(topic, question=question, subject=worded[0].about, used=used)
    elif subject := _subject(question, notes(question)):
        topic = Topic(question, subject, dict.fromkeys(_KINDS, (subject,)))
    else:
        topic = Topic() if telling(message) else topic
    role, naming = _ROLE.fullmatch(question), _NAMING.fullmatch(question)
    if not (naming or re.match(r"who\b", question, re.I)):
        return topic
    # The reply is the one who was asked for, and a note may know them by their name or by their role.
    said = names_in(reply, capitalised_in([reply]) if len(reply.split()) < 3 else frozenset())
    names = [name for name in said if not mentions(question, name)][:1]
    names += [role[1]] if role else [naming[1] or naming[2]] if naming else []
    kinds = {"he", "she", "they", *["it"] * bool(naming)} - topic.used
    return replace(topic, meant={"it": (), **topic.meant} | dict.fromkeys(kinds, tuple(names)))


def _subject(question: str, notes: list[str]) -> str:
    """A name, or else what follows "my" or "the", as far as the notes have it: "my sister", not "my sister live"."""
    if names := names_in(question, capitalised_in(notes)):
        return names[0]
    found = re.search(r"\b(?:my|our)(?: [\w-]+)+", question, re.I) or re.search(r"\bthe(?: [\w-]+)+", question)
    if not found:
        return ""
    owner, *words = found[0].split()
    if "of" in words[1:-1] and words[words.index("of") + 1] == "the":
        owner, *words = words[words.index("of") + 1 :]
    words = words[: next((i for i, word in enumerate(words) if not is_telling(word)), None)]
    phrases = [" ".join(words[:length]) for length in range(len(words), 0, -1)]
    held = [phrase for phrase in phrases if any(find_phrase(phrase, note) for note in notes)]
    is_owner = question[found.end() :].startswith(("'s", "’s"))
    return f"{owner} {(phrases if is_owner else held or phrases)[0]}" if phrases else ""

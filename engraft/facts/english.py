"""Finds the verbs, names and noun phrases of an English sentence, by word lists and the words around them."""

import itertools
import re
import tomllib
from collections.abc import Container
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

Kind = Literal["name", "value", "noun", "verb", "function", "mark"]

WORDS = {
    name: frozenset(listed.split())
    for name, listed in tomllib.loads((files("engraft.facts") / "english.toml").read_text(encoding="utf-8")).items()
}
AUXILIARIES = WORDS["be"] | WORDS["have"] | WORDS["modals"]
OPENERS = WORDS["determiners"] | WORDS["possessives"]
FUNCTION_WORDS = OPENERS.union(
    *(WORDS[name] for name in ("pronouns", "objects", "prepositions", "conjunctions", "subordinators", "adverbs"))
)

_TOKEN = re.compile(
    rf"(?i:{'|'.join(WORDS['titles'])})\.|[^\W\d_a-z]\.(?=\s*\w)(?:\w\.)*|https?://\S*[\w/]"
    r"|(?:(?<![^\s(])[-−](?=[£$€¥]?\d))?"  # a minus sign
    r"[#@£$€¥+]?\w+(?:(?:[-–./@&+'’*]|(?<=\d)[,:](?=\d)|°)\w+)*(?:[%°]\w?|(?<=s)['’](?= \w))?|\S"
)
_POSSESSIVE = re.compile(r"['’]s$|(?<=s)['’]$")
_FOREIGN = WORDS["foreign"]
_CONTENT = ("name", "value", "noun")
_THIRD_PERSON = frozenset(
    re.sub(r"(?<=[^aeou])y$", "ie", re.sub(r"(s|sh|ch|x|o)$", r"\1e", verb)) + "s" for verb in WORDS["verbs"]
)


@dataclass
class Word:
    """A word or a mark of punctuation, and where it lies in its sentence."""

    text: str
    start: int
    end: int
    kind: Kind = "noun"

    @property
    def lower(self) -> str:
        """In lower case, and without the "'s" or "'ll" of a pronoun."""
        plain = self.text.lower().replace("’", "'")
        stem = re.sub(r"'(s|ll|re|ve|d|m)$", "", plain)
        return stem if stem in FUNCTION_WORDS else plain


@dataclass(frozen=True)
class Phrase:
    """A run of nouns, names and values, without its article. `first` and `last` count the sentence's words."""

    text: str
    words: tuple[Word, ...]
    first: int
    last: int

    @property
    def is_name(self) -> bool:
        return self.words[0].kind == "name" and self.words[-1].kind != "noun"

    @property
    def is_value(self) -> bool:
        return any(word.kind == "value" for word in self.words)

    @property
    def is_plain(self) -> bool:
        return all(word.kind == "noun" for word in self.words)


def words_of(sentence: str, names: Container[str] = ()) -> list[Word]:
    """Return the words of a sentence, each with its kind. A word among `names` is a name even where it stands first."""
    words = [Word(found[0], *found.span()) for found in _TOKEN.finditer(sentence)]
    for at, word in enumerate(words):
        word.kind = _kind(words, at)
        if word.kind == "noun" and without_possessive(word.text) in names:
            word.kind = "name"
    clause = 0  # where the clause starts
    for at, word in enumerate(words):
        if word.lower in WORDS["subordinators"] | {"who", "which", "that", ";", ":"} or _starts_clause(words, at):
            clause = at
        if word.kind == "noun" and _is_verb(words, at, clause):
            word.kind = "verb"
    return words


def phrases_of(sentence: str, words: list[Word]) -> list[Phrase]:
    """Return the noun phrases among a sentence's words. A name stays whole across "van", "de" and "of"."""
    inside = [word.kind in _CONTENT or joins_names(words, at) for at, word in enumerate(words)]
    runs: list[list[int]] = []
    for at in itertools.compress(range(len(words)), inside):
        is_count = words[at].lower in WORDS["numbers"] and words[at - 1].kind == "noun" and _is_rate(words[at:])
        if runs and runs[-1][-1] == at - 1 and not is_count:  # "a fire drill", and then "twice a year"
            runs[-1].append(at)
        else:
            runs.append([at])
    return [phrase_at(sentence, words, run[0], run[-1]) for run in runs]


def _is_rate(words: list[Word]) -> bool:
    return any(word.lower.removesuffix("s") in WORDS["periods"] | {"time"} for word in words[1:3])


def phrase_at(sentence: str, words: list[Word], first: int, last: int) -> Phrase:
    return Phrase(sentence[words[first].start : words[last].end], tuple(words[first : last + 1]), first, last)


def joins_names(words: list[Word], at: int) -> bool:
    """Return whether a word is a particle inside a name, such as "van" and "der" in "Ada van der Post"."""
    particles, left, right = WORDS["particles"], at, at
    while left >= 0 and words[left].text in particles:
        left -= 1
    while right < len(words) and words[right].text in particles:
        right += 1
    if left in (at, -1) or right == len(words) or not words[left].kind == words[right].kind == "name":
        return False
    is_office = words[left].lower in WORDS["offices"] or words[left].text.isupper()
    return not is_possessive(words[left].text) and not (words[at].text == "of" and is_office)


def is_possessive(text: str) -> bool:
    return bool(_POSSESSIVE.search(text))


def possessive(name: str) -> str:
    return name + ("'" if name.endswith("s") else "'s")


def without_possessive(text: str) -> str:
    return _POSSESSIVE.sub("", text)


def is_plural(word: str) -> bool:
    return word.lower() in WORDS["plurals"] or bool(re.search(r"[^su'’i\d]s$", word))


def is_past(word: str) -> bool:
    """Return whether a word in lower case is a past tense or a past participle."""
    return word in WORDS["past"] or bool(
        re.fullmatch(r"[a-z]{2,}[a-df-z]ed|used|agreed", word) and word not in ("shed", "hundred")
    )


def is_verb_form(word: str) -> bool:
    return word in WORDS["verbs"] or word in _THIRD_PERSON or is_past(word)


def names_in(text: str) -> frozenset[str]:
    """Return the words that a text writes with a capital inside a sentence, and never without one."""
    inside = re.findall(r"(?<=[^\W\d][ ,] |[^\W\d]{2} )[^\W\d_a-z][\w-]+", text)
    plain = set(re.findall(r"[\w-]+", text))
    return frozenset(word for word in inside if word.lower() not in plain)


def is_english(text: str) -> bool:
    """Return whether a text has as many of the commonest English words as English prose does. A few words pass."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    common = sum(
        word in FUNCTION_WORDS or word in AUXILIARIES
        for word in words
        if len(word) > 2 or word in ("is", "of", "to", "at", "by")
    )
    return (len(words) < 12 and "".join(words).isascii() and not _FOREIGN.intersection(words)) or common >= 0.12 * len(
        words
    )


def _kind(words: list[Word], at: int) -> Kind:
    word = words[at]
    if not re.search(r"\w", word.text):
        return "mark"
    opens = not at or words[at - 1].text in '.!?:"“'
    following = words[at + 1] if at + 1 < len(words) else Word("", 0, 0)
    capital = any(map(str.isupper, word.text[:2])) or bool(re.match(r"\w+[-'’][A-Z]", word.text))
    if word.lower.removesuffix("s") in WORDS["dates"] and (
        word.lower not in ("may", "march") or (capital and not opens)
    ):
        return "value"
    if (capital and not opens and word.lower != "i") or _is_brand(word.text):
        return "name"
    if re.search(r"\d|@|://|^#", word.text) or word.lower.partition("-")[0] in WORDS["numbers"]:
        return "value"
    if word.lower in AUXILIARIES:
        return "verb"
    is_order = (opens or words[at - 1].text == ",") and bool(re.match(r"[A-Z\d+]|.*@|(the|y?our)$", following.text))
    if is_order and word.lower in WORDS["contacting"]:  # "phone Ada Lusk"
        return "verb"
    if word.lower == "next" and following.lower != "to":
        return "noun"
    is_adverb = _is_adverb(word.text) or (following.text == "," and word.lower.endswith(("nally", "ously", "ately")))
    if word.lower in FUNCTION_WORDS or (is_adverb and word.lower not in WORDS["nouns_in_ly"]):
        return "function"
    # A sentence's first word has a capital anyway. It is a name if another follows, and it gives no order.
    named = following.text[:1].isupper() or following.text in WORDS["particles"] - {"of", "ten"}
    orders = word.lower in WORDS["verbs"] and not any(one.lower in ("is", "was") for one in words[at + 2 : at + 3])
    return "name" if capital and ((named and not orders) or not word.text[1:].islower()) else "noun"


def _is_brand(text: str) -> bool:
    """Return whether a word is like "42floors", and unlike "42nd" or "42minutes"."""
    found = re.fullmatch(r"\d+([a-z]{5,}?)s?", text)
    return found is not None and found[1] not in WORDS["periods"]


def _is_adverb(text: str) -> bool:
    return text.islower() and text.endswith("ly")


def _starts_clause(words: list[Word], at: int) -> bool:
    """Return whether a new subject may follow: after a comma, or as the "and" of "and it"."""
    following = words[at + 1].lower if at + 1 < len(words) else ""
    return words[at].text == "," or (words[at].lower in WORDS["conjunctions"] and following in WORDS["pronouns"])


def _is_verb(words: list[Word], at: int, clause: int) -> bool:
    text = words[at].lower
    earlier = [
        word
        for word in words[:at]
        if word.lower not in WORDS["adverbs"] and not (word.kind == "function" and _is_adverb(word.text))
    ]
    before = earlier[-1] if earlier else Word(",", 0, 0, "mark")
    after = words[at + 1] if at + 1 < len(words) else Word(".", 0, 0, "mark")
    plain, third, past = text in WORDS["verbs"], text in _THIRD_PERSON, is_past(text)
    verbs = [word for word in words[clause:at] if word.kind == "verb"]
    if (before.lower in OPENERS and before.lower != "that") or (before.kind in _CONTENT and is_possessive(before.text)):
        return False
    if before.lower in WORDS["be"] | WORDS["have"]:
        return (
            past
            or text in ("open", "due", "available", "free", "run", "cut", "let")
            or (text.endswith("ing") and after.kind != "noun")
        )
    if before.lower in WORDS["modals"]:
        return plain or (len(earlier) > 1 and earlier[-2].lower not in ("what", "when", "where", "how", "much", "why"))
    if before.lower in WORDS["pronouns"] | {"that"}:
        return plain or third or past or before.lower in ("i", "we", "you", "he", "she", "it", "they", "who")
    if before.lower == "to":
        return plain or after.lower in OPENERS
    if after.lower in AUXILIARIES:
        return False
    if not earlier and after.lower in WORDS["possessives"] | {"the", "a", "an"}:  # an order
        return True
    if before.kind == "mark" or before.lower in WORDS["conjunctions"]:
        if before.text == "," and earlier and (third or past):  # after an aside
            return not any(word.kind == "verb" for word in words[:at]) or after.kind != "noun"
        if before.lower in WORDS["conjunctions"] and (third or past):
            return after.kind != "mark" and any(word.kind == "verb" for word in earlier)
        return plain and (
            after.kind != "noun"
            or not any(word.lower in AUXILIARIES or is_verb_form(word.lower) for word in words[at + 1 : at + 4])
        )
    if before.kind not in _CONTENT:
        return before.kind == "verb" and past and after.kind != "noun"
    if verbs:  # a question's verb comes after its subject
        asked = len(verbs) == 1 and verbs[0].lower in WORDS["modals"] and plain and after.lower not in WORDS["verbs"]
        return asked or (past and (after.kind != "noun" or text in ("called", "named")))
    if past:
        return True
    if plain:
        goes_on = after.kind == "value" or after.lower in ("to", "from")  # "Logs for the stove cost £6"
        agrees = goes_on and any(word.kind == "noun" and is_plural(word.text) for word in words[clause:at])
        return agrees or is_plural(before.text) or any(word.lower == "and" for word in words[clause:at])
    if after.lower in WORDS["verbs"] and after.kind == "noun":  # "Fire drills start"
        return False
    rest = itertools.takewhile(
        lambda word: word.kind != "mark" and word.lower not in WORDS["conjunctions"] | WORDS["subordinators"],
        words[at + 1 :],
    )
    guessed = (
        is_plural(text)
        and after.kind != "mark"
        and not (before.kind == "value" and (len(earlier) < 2 or earlier[-2].kind not in _CONTENT))  # "2 miles away"
        and not any(word.kind == "verb" or word.lower in _THIRD_PERSON for word in rest)
    )
    return (third and after.lower != "of") or (guessed and after.lower != "of") or text == "consists"

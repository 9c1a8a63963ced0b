"""Takes apart the questions that one span of one item cannot answer, by rules for English."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from engraft.memory.phrases import ASKING, capitalised_in, is_telling, mentions, names_in, telling

_LONGEST = 300  # characters
_CLOSED = re.compile(r"(is|are|am|was|were|do|does|did|has|have) (?!you\b|there\b)(.+?)(?: now| still)?[?.!]*", re.I)
_SUPPOSED = re.compile(
    r"(?:is it (?:true|right|correct|the case)|am I right(?: in (?:thinking|saying))?|(?:can|could) you confirm|"
    r"(?:please )?confirm) (?:that )?(.+?)[?.]*|"
    r"(?:so,? )?(.+?), (?:right|correct|yes|true|\w+n['’]t (?:it|I|we|s?he|they))\?",
    re.I,
)
_POLITE = re.compile(r"(?:(?:so|and|hey|ok|okay|remind me|tell me|quick question|just checking)[,:.]? )+", re.I)
_REVERSED = re.compile(r"([^a-z]\S*(?: [^a-z]\S*)*) ((?:my|our|the) .+)")
_LISTING = re.compile(
    r"(?:(who|what|which|when|where) are|list|name|show me|tell me|give me)(?: all(?: of)?)? "
    r"((?:my|our|\S+(?: \S+)?['’]s)(?: [\w-]+){1,3}?)(?<![su])s[?.]?",
    re.I,
)
_WHICH = re.compile(r"((?:what|which) \w+?)(?<![su])s( (?:do|does|did|have|has|can) .+)", re.I)
_OWNER = re.compile(r"\b(?:my|our) |(?:\b[A-Z][\w.-]* )*\b[A-Z][\w-]*['’]s ")
_OF = re.compile(r"\bthe [a-z]+ of(?: [A-Z][\w.-]*\w)+")
_NAMED = (
    r"((?:my|our)(?: [\w-]+){1,2}?)(?:['’]s name)? is (?:called |named )?{}\.?|{} is ((?:my|our)(?: [\w-]+){1,2})\.?"
)
_TASK = re.compile(r"(?:(?:please|can you|could you|help me),? )*(?:write|draft|compose)\b(?! down)", re.I)


@dataclass(frozen=True)
class Claim:
    """A yes-or-no question, as an open `question` and the `value` that it supposes."""

    question: str
    value: str


def is_task(message: str) -> bool:
    """Whether a message asks for a text to be written."""
    return bool(_TASK.match(message))


def claims_in(question: str) -> list[Claim]:
    """The ways to read a yes-or-no question, the likeliest first. Any other question gives none."""
    if len(question) > _LONGEST:
        return []
    question = question[polite.end() :] if (polite := _POLITE.match(question)) else question
    if found := _SUPPOSED.fullmatch(question):
        verb, body = "", found[1] or found[2]
    elif found := _CLOSED.fullmatch(question):
        verb, body = found[1].lower(), found[2]
    else:
        return []
    body = re.sub(r" (?:still|really)\b", "", body)
    if re.search(rf"\b(?:{ASKING}|or|not|never|any\w*)\b|[?;]", body, re.I):
        return []
    if verb in ("is", "was") and body[:2] != "I " and (turned := _REVERSED.fullmatch(body)):
        return [Claim(f"What {verb} {turned[2]}?", turned[1])]
    words = body.split()
    claims = [
        Claim(_opened(verb, re.sub(r" (?:an?|the)$", "", lead)), " ".join(words[start:]))
        for start in dict.fromkeys(_value_starts(words))
        if telling(lead := " ".join(words[:start]))
    ]
    return [claim for claim in claims if telling(claim.value)]


def _opened(verb: str, lead: str) -> str:
    """The question for what follows a `lead`. With no `verb` of its own, that is the start of a statement."""
    if not verb and (found := re.fullmatch(r"(.+?) (is|are|am|was|were)\b(.*)", lead)):
        verb, lead = found[2], found[1] + found[3]
    return f"What {verb} {lead}?" if verb else f"{lead[0].upper()}{lead[1:]} what?"


def _value_starts(words: list[str]) -> Iterator[int]:
    """A value is the names and figures at the end, or what follows the last little word, or the last few words."""
    start = len(words)
    while start and not re.search(r"['’]s$", words[start - 1]) and re.search(r"^[^a-z]|\d|^[ap]m$", words[start - 1]):
        start -= 1
    if start < len(words):
        yield start
        return
    little = [i + 1 for i, word in enumerate(words[:-1]) if word.islower() and not is_telling(word)]
    yield from (start for start in little[-1:] if words[start - 1] not in ("my", "our", "of"))
    yield from range(len(words) - 1, max(len(words) - 4, 0), -1)


def one_of_many(question: str) -> tuple[str, str] | None:
    """For a question that asks for a list, the question for one entry, and the words that each entry's item has."""
    if found := _LISTING.fullmatch(question):
        thing = re.sub(r"(?<=\w{3})ie$", "y", re.sub(r"(?<=ss)e$", "", found[2]))
        return f"{(found[1] or 'what').title()} is {thing}?", thing
    found = _WHICH.fullmatch(question)
    return (found[1] + found[2], found[2]) if found else None


def roles_in(question: str) -> list[str]:
    """The phrases that may stand for a name, the longest first: "my piano teacher", "Ada's boss"."""
    roles = _OF.findall(question)
    for owner in _OWNER.finditer(question):
        if owner[0].islower() or telling(owner[0]) or owner[0] in ("My ", "Our "):
            words = re.match(r"(?:[\w-]+ ?){,2}", question[owner.end() :])
            found = words[0].split() if words else []
            lead = re.sub(rf"^(?:{ASKING}|Is|Does|Did) ", "", owner[0], flags=re.I)
            roles += [lead + " ".join(found[:n]) for n in range(len(found), 0, -1) if all(map(is_telling, found[:n]))]
    return roles


def role_of(question: str, note: str) -> tuple[str, str] | None:
    """A name in the question, and the role that the note plainly gives it, as "Bo is my vet" does."""
    for name in names_in(note, capitalised_in([note])):
        if found := re.fullmatch(_NAMED.replace("{}", re.escape(name)), note, re.I):
            role = found[1] or found[2]
            for asked in names_in(question):
                if mentions(name, asked) and not mentions(question, role):
                    return asked, role[0].lower() + role[1:]
    return None

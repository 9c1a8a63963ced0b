"""Reads what a chat message tells the memory to do, by rules for English."""

import re
from dataclasses import dataclass
from typing import Literal

from engraft.facts.sentences import sentences_of
from engraft.memory.phrases import ASKING, is_question

_OPENERS = r"ok|okay|oh|also|and|now|actually|no|sorry|thanks|please"
_POLITE = rf"(?:(?:{_OPENERS})[,.!]? )*(?P<asks>(?:can|could|will|would) you )?(?:please,? )?"
_STORING = r"remember|keep in mind|(?:don['’]?t|do not|never) forget|note down|make a note|note(?=:)"
_REMEMBER = re.compile(rf"{_POLITE}(?:{_STORING})(?P<that> that\b| this(?=:|\W*$))?(?:[:,]? (?P<text>.+)|\W*)", re.I)
_FORGET = re.compile(
    rf"{_POLITE}(?:forget|erase(?= that\W*$)|(?:erase|delete|remove)(?=.{{1,14}}\bnotes?\b))\b(.*)", re.I
)
_THAT = re.compile(r"|(?:th(?:at|is)|the last)(?: note| one)?|what I just (?:said|told you)", re.I)
_NUMBERS = re.compile(r"(?:notes?|items?) (\[?#?\d{1,15}\]?(?:(?:,| and|, and)? \[?#?\d{1,15}\]?)*)", re.I)
_MARKERS = r"no(?=\W\W| it)|nope|actually|sorry|oops|wait|wrong(?=\W\W)|that(?:['’]s| is) (?:wrong|not right|outdated)"
_CORRECTION = re.compile(rf"(?:(?:{_MARKERS}|(?P<plain>correction|update(?=:)))[\s,.:;!—–-]+)+(?P<text>.+)", re.I)
_VALUE = re.compile(
    r"(?:it(?:['’]?s| is| was| should be)|make that|I meant) (?:now |actually )?(.+?)(?: now)?[.!]*", re.I
)
_NO_VALUE = re.compile(r"(?:not|fine|ok|okay|all ?right|wrong|right|good|correct)\b", re.I)
_YES = re.compile(r"(?:yes|yeah|yep|y|do it|go ahead)(?:,? (?:please|do it))?[.!]*", re.I)
_NO = re.compile(r"(?:no|nope|n|cancel|keep it)(?:,? (?:thanks|keep it))?[.!]*", re.I)

Kind = Literal["remember", "correct", "restate", "revalue", "forget", "forget that", "forget ids", "yes", "no"]


@dataclass(frozen=True)
class Instruction:
    """The kind "correct" is plainly a correction, "restate" only may be one, and "revalue" gives a value alone."""

    kind: Kind
    text: str = ""


def instruction_in(message: str) -> Instruction | None:
    """Read a tidy message. Only its start can make it an instruction, so that quoted text never is one."""
    if _YES.fullmatch(message) or _NO.fullmatch(message):
        return Instruction("yes" if _YES.fullmatch(message) else "no")
    if found := _REMEMBER.fullmatch(message):
        text = found["text"] or ""
        if found["asks"] and found["that"]:
            return Instruction("remember", re.sub(r"(?:,? please)?\?$", ".", text))
        if found["asks"] or re.match(rf"{ASKING}\b", text, re.I) or next(iter(sentences_of(message))).endswith("?"):
            return None
        return Instruction("remember", f"Remember {text}" if text.startswith("to ") else text)
    if found := _FORGET.fullmatch(message):
        text = re.sub(r"(?:,? please)?[.!?]?$", "", found[2].lstrip(" :,")).removeprefix("about ")
        if numbers := _NUMBERS.fullmatch(text):
            return Instruction("forget ids", numbers[1])
        if _THAT.fullmatch(text) or text.lower() == "it":
            return Instruction("forget that", text)
        about = r"^(?:that |(?:everything|what I (?:said|told you)|(?:the|my) notes?) (?:about|on|that) )"
        return Instruction("forget", re.sub(about, "", text, flags=re.I))
    if (found := _CORRECTION.fullmatch(message)) and not is_question(text := found["text"]):
        text = re.sub(r", not [^,]{1,60}$", ".", text)
        if value := _VALUE.fullmatch(text):
            return None if _NO_VALUE.match(value[1]) else Instruction("revalue", value[1])
        return Instruction("correct" if found["plain"] else "restate", text)
    return None

"""Documents as passages, and the facts in a writer's reply that a passage bears out."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from engraft.augment.rewordings import undecorated
from engraft.facts.fact import find_phrase

_LONGEST_FIELD = 100  # characters
_NO_PROSE = re.compile(r"\A---\n.*?\n---$|^ *(```|~~~).*?^ *\1|<!--.*?-->", re.DOTALL | re.MULTILINE)
_MARKUP = re.compile(r"^ *(?:#{1,6}|[-*+>]|\d{1,3}\.) +|\*\*|`|!?\[([^\[\]\n]*)\]\([^()\n]*\)", re.MULTILINE)
_ENTRY = re.compile(r"\s*(?:[-*+]|\d{1,3}\.) ")
_CHECKBOX = re.compile(r"^\s*([-*+] )(?:\[[ xX]\] )?")
_NO_NAMES = frozenset(("he", "she", "it", "they", "we", "i", "you", "this", "that"))


@dataclass(frozen=True)
class Passage:
    text: str
    line: int  # where its paragraph starts


def markdown_blocks(document: str) -> list[Passage]:
    """The paragraphs, the entries of lists and the rows of tables, each whole."""
    blocks, is_open = list[tuple[int, list[str]]](), False
    for number, line in enumerate(_prose(document).split("\n"), 1):
        is_row, text = line.lstrip().startswith("|"), _unmarked(_CHECKBOX.sub(r"\1", line))
        text = ": ".join(cell.strip() for cell in text.strip("|").split("|")) if is_row else text
        if has_words := bool(re.search(r"[^\W_]", text)):
            if is_row or not is_open or _ENTRY.match(line):
                blocks.append((number, []))
            blocks[-1][1].append(text)
        is_open = has_words and not is_row
    return [Passage(" ".join(lines), number) for number, lines in blocks]


def _prose(document: str) -> str:
    prose = _NO_PROSE.sub(lambda found: "\n" * found[0].count("\n"), unicodedata.normalize("NFC", document))
    return re.sub(r"(?m)^#{1,6} .*", "", prose)


def _unmarked(text: str) -> str:
    return " ".join(_MARKUP.sub(r"\1", text).split())


def extraction_request(passage: Passage) -> str:
    return (
        "List the facts that a text states, one on each line, as: name | property | value\n"
        "Copy each name and each value from the text exactly. Keep values to a few words. Add nothing else.\n\n"
        "Text: Ferrow Mill was built in 1842 by Ana Lusk. She was a surveyor.\n"
        "Facts:\nFerrow Mill | year built | 1842\n"
        "Ferrow Mill | builder | Ana Lusk\nAna Lusk | profession | surveyor\n\n"
        f"Text: {passage.text}\nFacts:"
    )


def supported_facts(reply: str, passage: Passage) -> Iterator[dict[str, str]]:
    """Those whose subject and answer both stand in the passage, spelt as they are there."""
    for line in reply.splitlines():
        fields = [field.strip(' "') for field in undecorated(line).strip("|").split("|")]
        if len(fields) != 3 or not all(0 < len(field) <= _LONGEST_FIELD and field.isprintable() for field in fields):
            continue
        subject, answer = (_as_spelt(field, passage.text) for field in (fields[0], fields[2]))
        if not subject or not answer or subject.casefold() in _NO_NAMES or find_phrase(answer, subject):
            continue
        yield {"subject": subject, "relation": fields[1], "answer": answer}


def _as_spelt(phrase: str, text: str) -> str | None:
    found = [text[start:end] for start, end in find_phrase(phrase.rstrip(".") or phrase, text)]
    return phrase if phrase in found else next(iter(found), None)

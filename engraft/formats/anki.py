"""Records from Anki's "Notes in Plain Text" and "Cards in Plain Text"."""

import re

from engraft.formats.blocks import Warn
from engraft.formats.fields import BadRecordError, Entry
from engraft.formats.tables import delimited_rows

_SETTINGS = re.compile(
    r"\n*(?:#(?:separator|html|tags|columns|notetype|deck|if matches|\w+ column):.*\n)+", re.IGNORECASE
)
_SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|", "colon": ":"}
_CLOZE = re.compile(r"\{\{c\d+::(.*?)(?:::[^{}]*)?\}\}")
_MEDIA = re.compile(r"\[sound:[^\]]*\]|<img\b[^>]*>")


def anki_records(text: str, warn: Warn) -> list[Entry] | None:
    """Return a record for each note's front and back, or for each of its cloze deletions. None for other text."""
    if not (head := _SETTINGS.match(text)):
        return None
    from engraft.formats.markup import html_text  # it is slow to import

    settings = {name.lower(): value for name, value in re.findall(r"#([^:]*):(.*)", head[0])}
    named = settings.get("separator", "tab")
    separator = _SEPARATORS.get(named.strip().lower(), named[:1] or "\t")
    own = {
        int(value) - 1: name.split()[0]
        for name, value in settings.items()
        if name.endswith(" column") and value.strip().isdecimal()
    }
    left_out = [*own.values(), *["pictures and sounds"] * bool(_MEDIA.search(text))]
    records: list[Entry] = []
    for place, cells in delimited_rows("\n" * head[0].count("\n") + text[head.end() :], separator):
        if isinstance(cells, BadRecordError):
            records.append(Entry(place, cells))
            continue
        fields = [_MEDIA.sub("", str(cell)) for at, cell in enumerate(cells) if at not in own]
        if settings.get("html", "").strip().lower() == "true":
            fields = [" ".join(html_text(field).split()) for field in fields]
        front, back, *_ = *fields, "", ""
        if deletions := _CLOZE.findall(front):
            records += [Entry(place, {"statement": _CLOZE.sub(r"\1", front), "answer": answer}) for answer in deletions]
        elif len(cells) == 1 and "separator" in settings and re.search(r"[\t,;]", front):
            hint = f"Part them with what its first lines name ({named.strip()}), or correct #separator."
            records.append(Entry(place, BadRecordError(f"its front and its back are not told apart. {hint}")))
        elif any(fields):
            records.append(Entry(place, {"question": front, "answer": back}))
        left_out += ["extra fields"] * any(fields[1 if deletions else 2 :])
    if left_out:
        warn(f"these parts of its notes were left out: {', '.join(dict.fromkeys(left_out))}.")
    return records

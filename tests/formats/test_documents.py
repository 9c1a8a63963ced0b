"""One small handbook in every format, and the documents that are refused."""

import io
import zipfile

import docx
import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from engraft import InputError, read_facts

PROSE = "The miller is Ada Lusk. She lives in Bergen."
LABELS, STEPS = ["Gate code: 4412", "Guest network: Ferrow"], ["Shut the sluice.", "Lock the door."]
ROWS = [("Name", "Role", "Room"), ("Bo Reed", "baker", "Loft 2")]
STATEMENTS = [
    "The miller is Ada Lusk.",
    "Ada Lusk lives in Bergen.",
    "The gate code is 4412.",
    "The guest network is Ferrow.",
    "Bo Reed's role is baker.",
    "Bo Reed's room is Loft 2.",
    "To close the mill: 1. Shut the sluice. 2. Lock the door.",
]
MARKDOWN = """# About us

The miller is **Ada Lusk**. She lives
in [Bergen](bergen.md).

- **Gate code:** `4412`
- Guest network: [[Ferrow]]

| Name | Role | Room |
|---|---|---|
| Bo Reed | baker | Loft 2 |

To close the mill:

1. Shut the sluice.
2. Lock the door.
"""
HTML = """<!DOCTYPE html><html><head><title>Mill</title><style>p {}</style></head><body><nav>Home is Oslo.</nav>
<h1>About us</h1><div><p>The miller is <b>Ada&nbsp;Lusk</b>. <!-- Bo is 3. -->She lives in <s>Oslo</s> Bergen.
<script>The code is 1.</script><dl><dt>Gate code<dd>4412<dt>Guest network<dd>Ferrow</dl>
<table><tr><th>Name<th>Role<th>Room<tr><td>Bo Reed<td>baker<td>Loft 2</table>
<p>To close the mill:<ol><li>Shut the sluice.<li>Lock the door.</ol></div>"""
LINES = [
    *("About us", "", "The miller is Ada Lusk. She lives", "in Bergen.", "", *(f"- {label}" for label in LABELS), ""),
    *("".join(cell.ljust(20) for cell in row) for row in ROWS),
    *("", "To close the mill:", *(f"{number}. {step}" for number, step in enumerate(STEPS, 1))),
]


def pdf(*pages, password=None):
    writer, font = pypdf.PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier"}
    fonts = DictionaryObject(
        {NameObject("/F"): DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})}
    )
    for lines in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        shown = (f"BT /F 10 Tf 50 {750 - 12 * at} Td ({line}) Tj ET" for at, line in enumerate(lines) if line)
        stream.set_data("\n".join(shown).encode() or b"0 0 600 800 re f")
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(data := io.BytesIO())
    return data.getvalue()


def word():
    document = docx.Document()
    document.add_heading("About us")
    inserted = document.add_paragraph("The miller is Ada Lusk. She lives in ").add_run("Bergen.")._r
    inserted.addprevious(change := docx.oxml.OxmlElement("w:ins"))  # a tracked change
    change.append(inserted)
    for label in LABELS:
        document.add_paragraph(label, "List Bullet")
    table = document.add_table(0, 3)
    for row in ROWS:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.add_paragraph("To close the mill:")
    for step in STEPS:
        document.add_paragraph(step, "List Number")
    document.save(data := io.BytesIO())
    return data.getvalue()


def archive(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as zipped:
        zipped.writestr(name, "")
    return data.getvalue()


def read(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    return read_facts(folder / name, writer="none", progress=notes.append), " ".join(update.note for update in notes)


FORMATS = {
    "a.md": lambda: MARKDOWN,
    "windows.md": lambda: MARKDOWN.replace("\n", "\r\n").encode("utf-16"),
    "mac.md": lambda: MARKDOWN.replace("\n", "\r"),
    "pasted.md": lambda: "```markdown\n" + MARKDOWN.replace("# ", "#\u00a0") + "\n```\n",
    "markdown.txt": lambda: MARKDOWN,
    "a.html": lambda: HTML,
    "a.txt": lambda: "\n".join(LINES),
    "a.pdf": lambda: pdf(LINES),
    "pages.pdf": lambda: pdf([*LINES[:3], "", "Page 1 of 2"], [*LINES[3:], "", "Page 2 of 2"]),
    "only-protected.pdf": lambda: pdf(LINES, password=""),
    "a.docx": word,
    "misnamed": word,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_handbook_gives_the_same_facts_in_every_format(tmp_path, name):
    facts, _ = read(tmp_path, name, FORMATS[name]())
    assert [fact.statement for fact in facts] == STATEMENTS


def test_a_pdfs_labels_whose_bullets_are_only_drawn_stay_apart(tmp_path):
    lines = ["Key pickup: the office, second door on the left", *LABELS]
    assert [fact.subject for fact in read(tmp_path, "a.pdf", pdf(lines))[0]] == [
        "key pickup",
        "gate code",
        "guest network",
    ]


def test_what_a_reader_leaves_out_is_said(tmp_path):
    assert "may be scanned: 2." in read(tmp_path, "a.pdf", pdf(LINES, []))[1]
    assert "navigation menus (1)" in read(tmp_path, "a.html", HTML)[1]
    _, notes = read(tmp_path, "a.md", f"---\ntags: [a]\n---\n{MARKDOWN}\n![map](a.png)\n\n```\nx = 1\n```\nHave fun!")
    assert all(part in notes for part in ("'tags'", "pictures (1)", "code was left out: line 23", "'Have fun!'"))


def test_a_cell_that_spans_rows_counts_in_each(tmp_path):
    html = "<table><tr><th>Name<th>Team<th>Room<tr><td>Ada<td rowspan=2>Design<td>1<tr><td>Bo<td>2</table>"
    assert [fact.answer for fact in read(tmp_path, "a.html", html)[0]] == ["Design", "1", "Design", "2"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", lambda: pdf([], []), "scanned or empty.*OCR"),
        ("a.pdf", lambda: pdf(LINES, password="secret"), "is encrypted"),
        ("a.pdf", lambda: pdf(LINES)[:300], "damaged PDF"),
        ("a.docx", lambda: word()[:3000], "damaged or cut short"),
        ("a.docx", lambda: archive("word/document.xml"), "damaged Word document"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "an old or an encrypted Office file"),
        ("a.odt", lambda: archive("content.xml"), "looks like an OpenDocument file"),
        ("a.png", lambda: b"\x89PNG", "looks like a picture"),
        ("a.yaml", lambda: "a: b", "looks like YAML"),
        ("a.md", lambda: "", "is empty"),
        ("a.html", lambda: "<html><body> </body></html>", "is empty"),
        ("a.md", lambda: "Hello!", "no fact was found"),
        ("a.md", lambda: "word " * (1 << 20), "larger than 4 MiB"),
        ("a.md", lambda: "---\nyear: 1987\nnote: a: b\n---\n", "line 3: the front matter is not valid YAML"),
    ],
)
def test_a_document_that_cannot_be_read_says_why_and_stays_as_it_was(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path, name, data := content())
    assert (tmp_path / name).read_bytes() == (data.encode() if isinstance(data, str) else data)


def test_a_folder_is_read_whole_or_not_at_all(tmp_path):
    (tmp_path / "more").mkdir()
    files = {"a.md": PROSE, "more/b.csv": "name,team\nBo,Sales", "c.md": "", ".hidden.md": "Bo is 3.", "d.png": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    notes = []
    assert [fact.answer for fact in read_facts(tmp_path, writer="none", progress=notes.append)] == [
        "Sales",
        "Ada Lusk",
        "Bergen",
    ]
    assert ["d.png" in notes[0].note, "c.md is empty" in notes[1].note] == [True, True]
    (tmp_path / "e.pdf").write_bytes(pdf([]))  # `sync` would erase the facts of a file that was passed over
    with pytest.raises(InputError, match=r"e\.pdf has no text"):
        read_facts(tmp_path, writer="none")

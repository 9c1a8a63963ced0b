"""Documents as passages: one small handbook in every format, what each format can hide, and what is refused."""

import io
import json

import docx
import pytest
from openpyxl.styles import Font

from engraft import InputError, read_facts
from engraft.formats.facts import read_contents
from engraft.formats.passages import LONGEST, read_passages
from engraft.progress import silent
from tests.formats.made import archive, pdf, run, shown, word, workbook

PROSE = "The miller of Ferrow is Ada Lusk, and she lives in Bergen."
LABELS, STEPS = ["Gate code: 4412", "Guest network: Ferrow"], ["Shut the sluice.", "Lock the door."]
ROWS = [("Name", "Role", "Room"), ("Bo Reed", "baker", "Loft 2")]
PASSAGES = [
    f"About us\n{PROSE}",
    "About us\n- Gate code: 4412\n- Guest network: Ferrow",
    "About us\nName: Bo Reed; Role: baker; Room: Loft 2",
    "About us\nTo close the mill:\n1. Shut the sluice.\n2. Lock the door.",
]
MARKDOWN = """# About us

The miller of Ferrow is **Ada Lusk**, and she lives in [Bergen](bergen.md).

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
<h1>About us</h1><div><p>The miller of Ferrow is <b>Ada&nbsp;Lusk</b>, <!-- Bo is 3. -->and she lives in Bergen.
<script>The code is 1.</script><ul><li>Gate code: 4412<li>Guest network: Ferrow</ul>
<table><tr><th>Name<th>Role<th>Room<tr><td>Bo Reed<td>baker<td>Loft 2</table>
<p>To close the mill:<ol><li>Shut the sluice.<li>Lock the door.</ol></div>"""
TABLE = ["".join(cell.ljust(20) for cell in row) for row in ROWS]
LINES = [
    *(PROSE[:50], PROSE[51:], "", *(f"- {label}" for label in LABELS), "", *TABLE, ""),
    *("To close the mill:", "", *(f"{number}. {step}" for number, step in enumerate(STEPS, 1))),
]
TITLE, RULE = shown("About us", line=-2, size=16), " ".join(["=" * 19] * 3)
FOOTERS = [shown(f"Mill handbook, page {number}", line=60) for number in (1, 2)]


def styled():
    document = docx.Document()
    document.add_heading("About us")
    inserted = document.add_paragraph(PROSE[:51]).add_run(PROSE[51:])._r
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


def read(folder, name, content):
    """Return the passages under their headings, and all warnings as one text."""
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    passages = read_passages(folder / name, notes.append)
    assert read_contents(folder / name, silent, tables=False) == ([], passages)  # as `write` reads it for notes
    return [passage.in_context for passage in passages], " ".join(update.note for update in notes)


FORMATS = {
    "a.md": lambda: MARKDOWN,
    "windows.md": lambda: MARKDOWN.replace("\n", "\r\n").encode("utf-16"),
    "pasted.md": lambda: "```markdown\n" + MARKDOWN.replace("# ", "#\u00a0") + "\n```\n",
    "markdown.txt": lambda: MARKDOWN,
    "a.html": lambda: HTML,
    "a.txt": lambda: "\n".join(["About us", "========", *LINES]),
    "a.rst": lambda: "\n".join(
        ["About us", "========", "", *LINES[:6], RULE, TABLE[0], RULE, TABLE[1], RULE, *LINES[8:]]
    ),
    "a.pdf": lambda: pdf([TITLE, *LINES]),
    "pages.pdf": lambda: pdf([TITLE, LINES[0], FOOTERS[0]], [*LINES[1:], FOOTERS[1]]),
    "only-protected.pdf": lambda: pdf([TITLE, *LINES], password=""),
    "a.docx": styled,
    "misnamed": styled,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_handbook_gives_the_same_passages_in_every_format(tmp_path, name):
    assert read(tmp_path, name, FORMATS[name]())[0] == PASSAGES


def table(*rows):
    return "<table>" + "".join(f"<tr>{row}" for row in rows) + "</table>"


def cells(*rows, lefts=(50, 200, 320, 440)):
    return [
        shown(text, left, at) for at, row in enumerate(rows) for text, left in zip(row, lefts, strict=False) if text
    ]


def odt(body, styles):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text", "style")
    )
    inner = f"<office:automatic-styles>{styles}</office:automatic-styles>"
    inner += f"<office:body><office:text>{body}</office:text></office:body>"
    content = f"<office:document-content {spaces}>{inner}</office:document-content>"
    return archive({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def odt_span(name, properties, text):
    style = f'<style:style style:name="{name}" style:family="text"><style:text-properties {properties}/></style:style>'
    return f'<text:span text:style-name="{name}">{text}</text:span>', style


def conceal(sheet):
    sheet.row_dimensions[3].hidden = sheet.column_dimensions["C"].hidden = True
    sheet["B4"].font = Font(strike=True)


LEFT = ["The ferry to Gull Quay leaves from the", "north pier at nine on every weekday."]
RIGHT = ["Tickets are sold at the kiosk beside", "the harbour office and cost four pounds."]
COLUMNS = [shown(text, left, at) for left, lines in ((40, LEFT), (320, RIGHT)) for at, text in enumerate(lines)]
GRID = [
    "45 722 300 24 re S",
    "45 746 300 12 re S",
    "145 722 m 145 758 l S",
    "245 722 m 245 758 l S",
    "145 734 m 345 734 l S",
]
HOURS = [("Name", "Summer", None, "Winter", None), (None, "Opens", "Closes", "Opens", "Closes"), ("Lido", 7, 20, 9, 16)]
HOURS_READ = ["Name: Lido; Summer Opens: 7; Summer Closes: 20; Winter Opens: 9; Winter Closes: 16"]
SECRET = '<w:style w:type="character" w:styleId="S"><w:rPr><w:vanish/></w:rPr></w:style>'
ODT_SPANS = [odt_span("a", 'style:text-position="super 58%"', "6"), odt_span("b", 'text:display="none"', " Code 7.")]
LORE = [{"key": ["Tarn"], "content": "A salt town."}, {"key": ["Old"], "content": "Gone.", "disable": True}]
GRAPH = [{"name": "Ada", "observations": ["Keeps bees"]}, {"from": "Ada", "to": "Tarn", "relationType": "works_at"}]

# A file's name and content, its passages, and a part of its warning.
CASES = {
    "raised.html": (
        "10<sup>-7</sup> m<sup>2</sup> on the 1<sup>st</sup> of 1931<sup><a href='#n'>2</a></sup>, "
        "1<sup>3</sup>/<sub>8</sub> H<sub>2</sub>O",
        ["10^-7 m^2 on the 1st of 1931[2], 1 3/8 H2O"],
        "",
    ),
    "raised.docx": (
        word(
            "<w:p>"
            + run("It traps 10")
            + run("1", up := '<w:vertAlign w:val="superscript"/>')
            + run("2", up)
            + "</w:p>"
        ),
        ["It traps 10^12"],
        "",
    ),
    "raised.pdf": (
        pdf([shown("It traps 10"), shown("6", 116, -0.35, 7), shown("motes.", 126)]),
        ["It traps 10^6 motes."],
        "",
    ),
    "raised.odt": (
        odt(f"<text:p>It traps 10{ODT_SPANS[0][0]}.{ODT_SPANS[1][0]}</text:p>", ODT_SPANS[0][1] + ODT_SPANS[1][1]),
        ["It traps 10^6."],
        "hidden passages (1)",
    ),
    "formula.html": ("Add <math><mfrac><mn>3</mn><mn>8</mn></mfrac></math> cup.", ["Add 3/8 cup."], ""),
    "formula.docx": (
        word(f"<w:p>{run('At ')}<m:oMath><m:r><m:t>p=4.7</m:t></m:r></m:oMath></w:p>"),
        ["At $p=4.7$"],
        "",
    ),
    "hidden.html": (
        "<style>.old {display: none} @media print {p {display: none}}</style>"
        "<p>Fare <i hidden>$6</i><i class=old>$7</i><i style='text-decoration: line-through'>$8</i>$9",
        ["Fare $9"],
        "hidden passages (2), struck-out passages (1)",
    ),
    "hidden.docx": (
        word(
            "<w:p>"
            + run("Gate ")
            + run("6", "<w:vanish/>")
            + run("7", '<w:rStyle w:val="S"/>')
            + run("8", "<w:dstrike/>")
            + run("9", '<w:vanish w:val="0"/>')
            + "</w:p>",
            styles=SECRET,
        ),
        ["Gate 9"],
        "hidden passages (2), struck-out passages (1)",
    ),
    "hidden.xlsx": (
        workbook([("Name", "Team", "Pay"), ("Ada", "Art", 1), ("Bo", "Law", 2), ("Cy", "Old", 3)], conceal),
        ["Name: Ada; Team: Art", "Name: Cy"],
        "struck-out cells (1), hidden rows (1), hidden columns (1)",
    ),
    "struck.pdf": (pdf(["Gate 6 9 is open.", "80 753 m 86 753 l S"]), ["Gate 9 is open."], "struck-out words (1)"),
    "footnote.docx": (
        word(
            f'<w:p>{run("It costs $40")}<w:r><w:footnoteReference w:id="1"/></w:r></w:p>',
            footnotes=f'<w:footnote w:id="1"><w:p>{run("With tax.")}</w:p></w:footnote>',
        ),
        ["It costs $40 [With tax.]"],
        "",
    ),
    "footnote.md": ("It costs $40[^1].\n\n[^1]: Taxed.", ["It costs $40[^1].", "[^1]: Taxed."], ""),
    "boxes.html": (
        "<ul><li><input type=checkbox checked>Sauna<li><input type=checkbox>Pool</ul>",
        ["- [x] Sauna\n- [ ] Pool"],
        "",
    ),
    "boxes.docx": (word(f"<w:p>{run('☒ Sauna')}</w:p><w:p>{run('☐ Pool')}</w:p>"), ["- [x] Sauna\n- [ ] Pool"], ""),
    "declared.html": ('<meta charset="iso-8859-2"><p>Łódź'.encode("iso-8859-2"), ["Łódź"], ""),
    "header.html": (
        table(
            "<th rowspan=2>Name<th colspan=2>Summer<th colspan=2>Winter",
            "<th>Opens<th>Closes" * 2,
            "<td>Lido<td>7<td>20<td>9<td>16",
        ),
        HOURS_READ,
        "",
    ),
    "header.xlsx": (
        workbook(HOURS, lambda sheet: [sheet.merge_cells(cells) for cells in ("A1:A2", "B1:C1", "D1:E1")]),
        HOURS_READ,
        "",
    ),
    "header.csv": ("\n".join(";".join(str(cell or "") for cell in row) for row in HOURS), HOURS_READ, ""),
    "merged.xlsx": (
        workbook([("Name", "Team"), ("Ada", "Art"), ("Bo",)], lambda sheet: sheet.merge_cells("B2:B3")),
        ["Name: Ada; Team: Art", "Name: Bo; Team: Art"],
        "",
    ),
    "merged.pdf": (
        pdf([*cells(("Team", "Name", "Room"), ("Art", "Ada", "1"), ("", "Bo", "2"), lefts=(50, 150, 250)), *GRID]),
        ["Team: Art; Name: Ada; Room: 1", "Team: Art; Name: Bo; Room: 2"],
        "",
    ),
    "sections.html": (
        table("<th>Dish<th>Price", "<td colspan=2>Soups", "<td>Leek<td>4"),
        ["Soups\nDish: Leek; Price: 4"],
        "",
    ),
    "infobox.html": (
        table("<th>Trade<td>Flour", "<th>Founders<td><ul><li>Ada<li>Bo</ul>"),
        ["- Trade: Flour\n- Founders: Ada, Bo"],
        "",
    ),
    "tables.csv": (
        "Staff,,\n\nName,Age,Note\nAda,41,away\n\nBoat,Seats\nTern,4\n",
        ["Staff\nName: Ada; Age: 41; Note: away", "- Boat: Seats\n- Tern: 4"],
        "",
    ),
    "headless.csv": (
        "Ada,town,Oslo\nBo,pet,cat\nCy,town,Rome",
        ["Ada | town | Oslo", "Bo | pet | cat", "Cy | town | Rome"],
        "",
    ),
    "groups.csv": (
        "Exported:,today\nWho,,Pay\nName,Team,Wage\nAda,Art,4",
        ["Exported: today\nWho Name: Ada; Who Team: Art; Pay Wage: 4"],
        "",
    ),
    "units.csv": ("Name,Team,Wage\n,,€\nAda,Art,4", ["Name: Ada; Team: Art; Wage €: 4"], ""),
    "unstopped.txt": (f"{PROSE[:-1]}\nMy vet is Bo", [PROSE[:-1], "My vet is Bo"], ""),
    "marks.docx": (
        word(
            '<w:p><w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:default w:val="0"/></w:checkBox>'
            f'</w:ffData></w:fldChar></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>{run("Pool")}</w:p>'
            f'<w:p><w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>{run(" Room 5")}<w:r><w:noBreakHyphen/></w:r>'
            f'{run("7")}</w:p><w:p><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr>{run("Gym")}</w:p>',
            numbering='<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:numFmt w:val="bullet"/>'
            '<w:lvlText w:val="☐"/></w:lvl></w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
        ),
        ["- [ ] Pool\n- [x] Room 5-7\n- [ ] Gym"],
        "",
    ),
    "white.pdf": (pdf([PROSE, "BT 1 g /F 9 Tf 50 99 Td (Code 7) Tj ET"]), [PROSE], "white on white (5)"),
    "details.html": (
        "<details><summary>Refunds?</summary>Yes.</details>Open daily.",
        ["Refunds?\nYes.", "Open daily."],
        "",
    ),
    "bare-form.pdf": (
        pdf(cells(("Code", "H-7", "Venue", "Hall"), ("Fee", "$5", "Host", "Bo"))),
        ["Code | H-7 | Venue | Hall", "Fee | $5 | Host | Bo"],
        "",
    ),
    "gaps.pdf": (
        pdf(cells(("Item", "Shelf", "Colour"), ("Stool", "", "black"), ("Lamp", "B4", ""))),
        ["Item: Stool; Colour: black", "Item: Lamp; Shelf: B4"],
        "",
    ),
    "form.pdf": (
        pdf(cells(("Code:", "H-7", "Venue:", "Hall"), ("Fee:", "$5", "Host:", "Bo"))),
        ["- Code: H-7\n- Venue: Hall\n- Fee: $5\n- Host: Bo"],
        "",
    ),
    "columns.pdf": (pdf(COLUMNS), [" ".join(LEFT), " ".join(RIGHT)], ""),
    "interleaved.pdf": (pdf(COLUMNS[::2] + COLUMNS[1::2]), [" ".join(LEFT), " ".join(RIGHT)], ""),
    "hyphens.pdf": (
        pdf(
            [
                "The boiler is kept by Ann Thorne-",
                "Bell, who answers mail to heating-",
                "desk@example.org about any mainte-",
                "nance.",
            ]
        ),
        ["The boiler is kept by Ann Thorne-Bell, who answers mail to heating-desk@example.org about any maintenance."],
        "",
    ),
    "scanned.pdf": (pdf([PROSE], []), [PROSE], "may be scanned: 2."),
    "faq.md": (
        "## How do I start?\nRun:\n```\nup --a_b\n```\n![map](a.png)\n# Buy milk",
        ["How do I start?\nRun:\nup --a_b", "Buy milk"],
        "pictures (1)",
    ),
    "changes.md": ("# 3.2\n## Removed\n- Windows 8.\n- Fax.", ["3.2 > Removed\nWindows 8.", "3.2 > Removed\nFax."], ""),
    "Salt.md": ("---\nyear: 1987\n---\nSeen twice.", ["Salt\nyear: 1987", "Salt\nSeen twice."], ""),
    "rules.md": (
        "---\nMy vet is Bo.\n\n---\nSee [this](https://a.example).",
        ["My vet is Bo.", "See this (https://a.example)."],
        "",
    ),
    "lines.txt": (
        "wifi is heron\ngate is 4412\nMy vet is Bo.\n",
        ["wifi is heron", "gate is 4412", "My vet is Bo."],
        "",
    ),
    "lorebook.json": (
        json.dumps({"data": {"character_book": {"entries": LORE}}, "spec": "v2"}),
        ["Tarn: A salt town."],
        "entry 2",
    ),
    "mem0.json": (
        json.dumps({"results": [{"memory": "Tea?", "user_id": user} for user in ("ada", "bo")]}),
        ["ada: Tea?", "bo: Tea?"],
        "",
    ),
    "graph.jsonl": ("\n".join(map(json.dumps, GRAPH)), ["Ada: Keeps bees", "Ada works at Tarn."], ""),
}


@pytest.mark.parametrize("name", CASES)
def test_a_document_says_what_it_shows_and_what_is_left_out_is_named(tmp_path, name):
    content, passages, warning = CASES[name]
    found, warned = read(tmp_path, name, content)
    assert found == passages
    assert warning in warned if warning else not warned


def test_long_text_is_cut_between_sentences_and_each_part_of_a_list_keeps_its_lead_in(tmp_path):
    sentences = [f"Shelf {number} holds the spare parts." for number in range(60)]
    passages, _ = read(tmp_path, "a.md", " ".join(sentences))
    assert " ".join(passages) == " ".join(sentences)
    assert all(passage.endswith("parts.") and len(passage) <= LONGEST for passage in passages)
    passages, _ = read(tmp_path, "a.md", "Never:\n- " + "\n- ".join(sentences))
    assert [line for passage in passages for line in passage.split("\n- ")[1:]] == sentences
    assert all(passage.startswith("Never:") and len(passage) <= LONGEST for passage in passages)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", lambda: pdf([], []), "scanned or empty.*OCR"),
        ("a.pdf", lambda: pdf(LINES, password="secret"), "is encrypted"),
        ("a.pdf", lambda: pdf(LINES)[:300], "damaged PDF"),
        ("a.docx", lambda: word("")[:300], "damaged or cut short"),
        ("a.docx", lambda: archive({"word/document.xml": ""}), "damaged or encrypted"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "an old or an encrypted Office file"),
        ("a.ods", lambda: archive({"content.xml": ""}), "looks like an OpenDocument sheet"),
        ("a.png", lambda: b"\x89PNG", "looks like a picture"),
        ("a.yaml", lambda: "a: b", "looks like YAML"),
        ("a.md", lambda: "", "is empty"),
        ("a.html", lambda: "<html><body> </body></html>", "is empty"),
        ("a.md", lambda: "Hello!", "takes a writer"),
        ("a.md", lambda: "---\nyear: 1987\nnote: a: b\n---\n", "line 3: the front matter is not valid YAML"),
        ("a.md", lambda: "word " * (1 << 20), "larger than 4 MiB"),
        ("a.docx", lambda: word("<w:p/>" * 1_500_000), "more than 1,500,000 XML elements, the limit"),
        ("a.xlsx", lambda: archive({"xl/a.xml": bytes(65 << 20)}), "more than 64 MiB of text, the limit"),
        ("a.xlsx", lambda: workbook([["a"]], lambda sheet: sheet.cell(9999, 999, 1)), "cells, the limit"),
        # With a bad first row, so that it shows that the rows are counted before any is parsed.
        ("a.csv", lambda: "subject,relation,answer\n" + "A,,\n" * 1_000_001, "more than 1,000,000 facts"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data := content(), str) else data)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_facts(tmp_path / name, writer="none")


def test_a_folder_is_read_whole_or_not_at_all(tmp_path):
    (tmp_path / "more").mkdir()
    files = {"a.md": PROSE, "more/b.csv": "name,team\nBo,Sales", "c.md": "", ".hidden.md": "Bo is 3.", "d.png": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    notes = []
    assert [passage.text for passage in read_passages(tmp_path, notes.append)] == [PROSE, "name: Bo; team: Sales"]
    assert "d.png" in notes[0].note
    (tmp_path / "e.pdf").write_bytes(pdf([]))  # `sync` would erase the notes of a file that was passed over
    with pytest.raises(InputError, match=r"e\.pdf has no text"):
        read_passages(tmp_path)

"""Facts and probes as spreadsheets save them."""

import datetime

import openpyxl
import pytest

from engraft import Fact, InputError, Probe, read_facts
from engraft.formats.facts import read_probes

FACTS = [
    Fact("1", "Orla Venn", "Tromsø, Norway", "home town", aliases=("Dr Venn", "our CFO")),
    Fact("2", "Zoë Ash", "1.50", "height"),
]
CLEAN = """id,subject,relation,answer,aliases
1,Orla Venn,home town,"Tromsø, Norway",Dr Venn|our CFO
2,Zoë Ash,height,1.50,
"""
SEMICOLONS = CLEAN.replace(",", ";").replace('"Tromsø; Norway"', "Tromsø, Norway")
RESAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\r\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "UTF-16": SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "title and blank rows": "[Draft] Our people, 2026,,,\n,,,,\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "other names": CLEAN.replace(
        "id,subject,relation,answer,aliases", "Fact ID, Entity ,PREDICATE,Value,Also known as"
    ),
    "an index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "header repeated": CLEAN + CLEAN,
    "spaces after commas": CLEAN.replace("town,", "town, "),
    "a JSON list in a cell": CLEAN.replace("Dr Venn|our CFO", '"[""Dr Venn"", ""our CFO""]"'),
    "a number kept as text": CLEAN.replace("1.50", '="1.50"'),
}


def saved(folder, content, name="f.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_table_reads_like_a_clean_one(tmp_path, name):
    assert read_facts(saved(tmp_path, RESAVED[name])) == FACTS


def test_a_column_that_some_rows_leave_empty_gets_no_warning(tmp_path):
    notes = []
    read_facts(saved(tmp_path, CLEAN), progress=notes.append)
    assert not notes


def test_quotes_in_a_scripts_tsv_are_text(tmp_path):
    (fact,) = read_facts(saved(tmp_path, 'subject\tprompt\tanswer\nHey Jude\t"{}" is by\tWings\n', "f.tsv"))
    assert fact.prompt == '"Hey Jude" is by'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Orla Venn,home town,Tromsø\n", "takes a writer"),
        ("subject,relation,answer\nA,town,Tromsø, Norway\n", "line 2: it has more cells"),
        ('subject,relation,answer\nA,town,"Oslo\nB,town,Rome\n', "line 2: its quotes do not pair up"),
        ("subject,relation,answer,Answer\nA,town,Oslo,Rome\n", "line 2: 'answer' is given twice"),
        ("subject,relation,value,target\nA,town,Oslo,Rome\n", "'value' and 'target' could each be the answer"),
        pytest.param(
            f"subject,relation,answer\nA,town,{'x' * 200_000}\n", "line 2: a cell is longer than", id="long cell"
        ),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as .xlsx"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_facts(saved(tmp_path, content))


def test_probes_read_from_a_table(tmp_path):
    content = "Prompt;Answers;Chat\nA is;12;FALSE\nQ?;a|b;yes\n"
    assert read_probes(saved(tmp_path, content)) == [Probe("A is", ("12",)), Probe("Q?", ("a", "b"), True)]
    assert read_probes(saved(tmp_path, "question,answer\nQ?,a\n")) == [Probe("Q?", ("a",), True)]


def workbook(folder, value, style):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("People")
    for row in (["Our people"], [], [None, "Subject", "Relation", "Answer", "Added"], [None, "Zoë Ash", "it", value]):
        sheet.append(row)
    sheet["D4"].number_format, sheet["E4"] = style, datetime.datetime(2026, 1, 2, 3, 4)
    book.save(folder / "f.xlsx")
    return folder / "f.xlsx"


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        ("Tromsø", "General", "Tromsø"),
        (1987, "General", "1987"),
        (0.1 + 0.2, "General", "0.3"),
        (1.5, "0.00", "1.50"),
        (7, "000", "007"),
        (2.5, "0", "3"),
        (-1.005, "0.00", "-1.01"),
        (0.285, "0%", "29%"),
        (34.5, '"$"#,##0.00', "$34.50"),
        (1234.5, "#,##0.00 [$€-407]", "1,234.50 €"),
        (0.375, "# ?/?", "3/8"),
        (datetime.date(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime.date(2024, 2, 1), "d mmmm yyyy", "1 February 2024"),
        (datetime.date(2024, 2, 1), "mmm-yy", "Feb-24"),
        (datetime.datetime(2024, 2, 1, 15, 4), "dd\\.mm\\.yyyy hh:mm", "01.02.2024 15:04"),
        (datetime.time(21, 5), "h:mm AM/PM", "9:05 PM"),
        (True, "General", "TRUE"),
        (0.125, "0.0%", "12.5%"),
        (1200, "#,##0", "1,200"),
        (datetime.date(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
    ],
)
def test_a_workbooks_cell_reads_as_it_is_shown(tmp_path, value, style, shown):
    assert [(f.subject, f.answer) for f in read_facts(workbook(tmp_path, value, style))] == [("Zoë Ash", shown)]


@pytest.mark.parametrize(("value", "style"), [("#N/A", "General"), ("=1+1", "0")])
def test_a_cell_with_no_value_is_named(tmp_path, value, style):
    with pytest.raises(InputError, match="sheet 'People', row 4: cell D4 h"):
        read_facts(workbook(tmp_path, value, style))


@pytest.mark.parametrize(("row", "encoding"), [("Иван,город,Омск", "cp1251"), ("José Müller,Straße,Köln 5", "cp1252")])
def test_a_table_in_a_code_page_that_is_not_in_doubt_is_read(tmp_path, row, encoding):
    (fact,) = read_facts(saved(tmp_path, f"subject,relation,answer\n{row}\n".encode(encoding)))
    assert [fact.subject, fact.relation, fact.answer] == row.split(",")

"""Facts in the files that people already have."""

import json

import openpyxl
import pytest

from engraft import InputError, read_facts

ASKED = [("Ada Lusk", "Where does Ada Lusk live?", "Bergen")]


def read(folder, content, name="f.json"):
    """Return the facts, and all warnings as one text."""
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    notes = []
    return read_facts(folder / name, writer="none", progress=notes.append), " ".join(update.note for update in notes)


def chat(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


@pytest.mark.parametrize(
    "content",
    [
        [{"instruction": "Where does Ada Lusk live?", "input": "", "output": "Bergen"}],
        [{"instruction": "Where does Ada Lusk live?", "input": "Ada Lusk", "output": "Bergen"}],
        "Frage\tAntwort\nWhere does Ada Lusk live?\tBergen\n",
        [{"conversations": chat(("human", ASKED[0][1]), ("gpt", "Bergen"), keys=("from", "value"))}],
        {"messages": chat(("user", [{"type": "text", "text": ASKED[0][1]}]), ("assistant", "Bergen"))},
        {"prompt": "Where does Ada Lusk live?\n\n###\n\n", "completion": " Bergen END"},
        {"prompt": "Where does Ada Lusk live? ->", "completion": " Bergen<|endoftext|>\n"},
        {"version": 2, "facts": [{"question": ASKED[0][1], "answer": "Bergen"}], "author": "Bo"},
        '#separator:Semicolon\n#html:true\n#deck column:1\nPeople;"Where does <b>Ada</b>&nbsp;Lusk live?";Bergen<br>\n',
        '{\n"about": "us",\n"facts": [{"question": "Where does Ada Lusk live?", "answer": "Bergen"}],\n}',
        "Where does Ada Lusk live?\tBergen\n",
        "```csv\nquestion,answer\nWhere does Ada Lusk live?,Bergen\n```\n",
        "```\n#separator:tab\n#tags column:3\nWhere does Ada Lusk live?\tBergen\tpeople\n```",
        {"messages": chat((" User ", ASKED[0][1]), ("ASSISTANT", "Bergen"))},
        "Front,Back\nWhere does Ada Lusk live?,Bergen\n",
        "Question | Answer\n:-- | --\nWhere does **Ada Lusk** live? | Bergen\n",
    ],
)
def test_each_kind_of_file_gives_its_question_and_its_answer(tmp_path, content):
    facts, _ = read(tmp_path, content, "f.txt")
    assert [(fact.subject, fact.question, fact.answer) for fact in facts] == ASKED


def test_a_last_word_is_no_stop_mark_without_that_formats_other_marks(tmp_path):
    facts, _ = read(tmp_path, {"prompt": "Ada Lusk acts in the", "completion": "WEST END"})
    assert (facts[0].prompt, facts[0].answer) == ("Ada Lusk acts in the", "WEST END")


def test_a_later_turn_is_about_the_earlier_subject_and_what_is_left_out_is_said(tmp_path):
    turns = [("system", "Be brief."), ("user", ASKED[0][1]), ("assistant", "Bergen")]
    facts, notes = read(tmp_path, {"messages": chat(*turns, ("user", "And her job?"), ("assistant", "pilot")), "n": 1})
    assert [fact.question for fact in facts] == [ASKED[0][1], "Ada Lusk: And her job?"]
    assert "'n', 'system and tool messages' was left out" in notes


def test_a_role_that_is_unknown_is_named(tmp_path):
    with pytest.raises(InputError, match="the role 'usr'"):
        read(tmp_path, {"messages": chat(("usr", ASKED[0][1]), ("assistant", "Bergen"))})


def test_capitals_throughout_mark_no_name_and_a_year_has_no_decimals(tmp_path):
    (fact,), _ = read(tmp_path, "question,answer\nWHAT IS THE CAPITAL OF NORWAY?,OSLO\n", "f.csv")
    assert fact.subject == "CAPITAL"
    facts, _ = read(tmp_path, "NAME,START YEAR,RATING\nAda Lusk,2019.0,4.0\n", "f.csv")
    assert [(fact.relation, fact.answer) for fact in facts] == [("start year", "2019"), ("rating", "4.0")]


def test_a_trigger_is_a_prompt_and_a_cloze_is_a_statement(tmp_path):
    (fact,), _ = read(tmp_path, {"facts": [{"trigger": "Ada Lusk lives in", "answer": "Bergen"}]})
    assert (fact.subject, fact.prompt) == ("Ada Lusk", "Ada Lusk lives in")
    (fact,), _ = read(tmp_path, "#separator:tab\nAda Lusk lives in {{c1::Bergen::a town}}.\t\n", "f.txt")
    assert (fact.subject, fact.statement, fact.answer) == ("Ada Lusk", "Ada Lusk lives in Bergen.", "Bergen")


def test_an_anki_export_that_was_saved_with_another_separator_is_told_so(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*correct #separator"):
        read(tmp_path, "#separator:tab\nWhere does Ada Lusk live?;Bergen\n", "f.txt")


def test_a_bad_record_beside_other_keys_is_named_by_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 4: the fact has no .answer.*'anwser'"):
        read(tmp_path, {"about": "us", "facts": [{"subject": "Ada", "relation": "town", "anwser": "Oslo"}]})


def test_a_subject_that_is_guessed_gets_a_warning(tmp_path):
    (fact,), notes = read(tmp_path, "question,answer\nWhat is the wifi password?,heron\n", "f.csv")
    assert fact.subject == "password"
    assert "the subject was guessed: 'password' (line 2)" in notes


WIDE = [("Ada Lusk", "team", "Design"), ("Ada Lusk", "reports to", "Bo Reed"), ("Ada Lusk", "start year", "2019")]


@pytest.mark.parametrize(
    "content",
    [
        "Name,Team,Reports to,Start year,Notes\nAda Lusk,Design,Bo Reed,2019,\n",
        "Staff list;;;;\n\nID;Team;Full name;reports_to;StartYear\n7;Design;Ada Lusk;Bo Reed;2019\n",
        "first name\tlast name\tteam\treports to\tstart year\nAda\tLusk\tDesign\tBo Reed\t2019\n",
        ",name,team,reports to,start year\n0,Ada Lusk,Design,Bo Reed,2019\n1,Bo Reed,,,\n",
        "pilot,team,reports to,start year\nAda Lusk,Design,Bo Reed,2019\n",
    ],
)
def test_a_wide_table_gives_a_fact_for_each_cell(tmp_path, content):
    facts, notes = read(tmp_path, content, "f.csv")
    assert [(fact.subject, fact.relation.lower(), fact.answer) for fact in facts] == WIDE
    assert "was read as a thing" in notes


@pytest.mark.parametrize(
    "second",
    [
        "\nsubject,answer,relation\nBo Reed,piano,instrument",
        "subject,answer,relation\nBo Reed,piano,instrument",
        ",,\nMusic,,\nValue,Entity,Property\npiano,Bo Reed,instrument",
        "\nname,instrument\nBo Reed,piano",
    ],
)
def test_a_second_table_is_read_with_its_own_columns(tmp_path, second):
    facts, _ = read(tmp_path, f"subject,relation,answer\nAda Lusk,town,Bergen\n{second}\n", "f.csv")
    found = [(fact.subject, fact.relation, fact.answer) for fact in facts]
    assert found == [("Ada Lusk", "town", "Bergen"), ("Bo Reed", "instrument", "piano")]


def test_a_row_is_about_the_column_that_tells_rows_apart_and_an_unclear_row_is_named(tmp_path):
    facts, notes = read(tmp_path, "Sparte;Buch;Jahr\nKrimi;Salz;1994\nKrimi;Fähren;2008\nReise;;2010\n", "f.csv")
    assert [(fact.subject, fact.answer) for fact in facts if fact.relation == "Jahr"] == [
        ("Salz", "1994"),
        ("Fähren", "2008"),
    ]
    assert "f.csv, line 4" in notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("subject,relation,asnwer\nAda,town,Oslo\n", "line 1: .*'asnwer', which looks like a slip for 'answer'"),
        ("subject,relatoin,answer\nAda,town,Oslo\n", "'relatoin', which looks like a slip for 'relation'"),
        ("subject,relation,result\nAda,town,Oslo\n", "no column 'answer'"),
        ("subject,relation,answer\nAda,town,Oslo\nsubject,anser,relation\nBo,Rome,town\n", "line 3: .*'anser'"),
    ],
)
def test_a_mistyped_header_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content, "f.csv")


def test_a_sheet_that_is_left_out_is_named_and_one_with_a_slip_is_refused(tmp_path):
    book, notes = openpyxl.Workbook(), []
    book.active.append(["Read me"])
    for title in ("People", "Old"):
        for row in (["subject", "relation", "answer"], ["Ada", title, "Oslo"]):
            (book[title] if title in book else book.create_sheet(title)).append(row)
    book["Old"].sheet_state = "hidden"
    book.save(path := tmp_path / "f.xlsx")
    assert [fact.relation for fact in read_facts(path, progress=notes.append)] == ["People"]
    assert "hidden sheet 'Old'" in notes[0].note and "left out: sheet 'Sheet', row 1" in notes[1].note
    book["Old"].sheet_state, book["Old"]["C1"] = "visible", "answr"
    book.save(path)
    with pytest.raises(InputError, match="sheet 'Old', row 1: its header has 'answr'"):
        read_facts(path)

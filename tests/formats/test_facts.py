import json
import unicodedata

import pytest

from engraft import Fact, InputError, Probe, read_facts
from engraft.formats.facts import read_probes

HOME = {"id": "1", "subject": "Orla Venn", "relation": "home town", "answer": "Tromsø"}
AGE = {"id": "2", "subject": "Zoë Ash", "relation": "height", "answer": "1.50"}
FACTS = [Fact("1", "Orla Venn", "Tromsø", "home town"), Fact("2", "Zoë Ash", "1.50", "height")]


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "f.jsonl"

    return save


CLEAN = lines(HOME, AGE)
RESAVED = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "comments": "# our people\n" + CLEAN + "// the end",
    "in a Markdown fence": f"```json\n{json.dumps([HOME, AGE])}\n```\n",
    "wrapped": json.dumps({"facts": [HOME, AGE]}, indent=1),
    "other names": CLEAN.replace("subject", "Entity").replace("relation", "predicate").replace("answer", "object"),
    "a source beside another name": CLEAN.replace('"answer"', '"src": "wiki", "object"'),
    "other names beside our own": lines(HOME | {"name": "x", "text": "y", "value": "z"}, AGE),
    "empty cells from pandas": CLEAN.replace("}", ', "question": NaN}'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n"),
    "array": json.dumps([HOME, AGE], indent=2),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "numbers": CLEAN.replace('"1.50"', "1.50").replace('"id": "1"', '"id": 1'),
    "capitals and spaces": CLEAN.replace('"subject": "', '"Subject ": " '),
    "unknown keys": lines(HOME | {"source": {"page": 3}}, AGE | {"aliases": None}),
    "a repeated line": lines(HOME, AGE, HOME),
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_file_reads_like_a_clean_one(saved, name):
    assert read_facts(saved(RESAVED[name])) == FACTS


@pytest.mark.parametrize(
    ("record", "field", "value"),
    [
        ({"subject": "Orla Venn", "prompt": "{} grew up {in}"}, "prompt", "Orla Venn grew up {in}"),
        ({"question": "Where did Orla Venn grow up?"}, "subject", "Orla Venn"),
        ({"question": "What's Orla Venn's home town?"}, "subject", "Orla Venn"),
        ({"question": "Did Orla Venn leave Paris for where?"}, "subject", "Orla Venn"),
        ({"subject": "O’Neil", "statement": "O'Neil is from Tromsø."}, "subject", "O’Neil"),
        ({"statement": "Orla grew up in Tromsø."}, "subject", "Orla"),
        ({"subject": "Orla", "relation": "town", "aliases": "our CFO"}, "aliases", ("our CFO",)),
    ],
)
def test_each_shape_of_fact_is_understood(saved, record, field, value):
    (fact,) = read_facts(saved(lines(record | {"answer": "Tromsø"})))
    assert getattr(fact, field) == value


def test_a_fact_keeps_its_id_when_its_answer_is_corrected(saved):
    ids = [
        read_facts(saved(lines(HOME | {"id": None} | change)))[0].id
        for change in ({}, {"answer": "Oslo"}, {"relation": "job"})
    ]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"subject": "A", "answer": "b",}', "not valid JSON"),
        ('{"subject": "A", "answer": "b"', "cut short"),
        ('{"subject": "A", "answer": "b', "cut short"),
        ('{"subject": "A", "answer":', "cut short"),
        ('"Orla"', "not a JSON object"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        ('{"subject": "A", "relation": "r"}', 'no "answer"'),
        ('{"subject": "A", "answer": "b"}', 'Add "relation"'),
        ('{"subject": "A", "relation": "r", "answer": ["b", ["c"]]}', "must be text"),
        ('{"subject": "A", "relation": "r", "answer": "\\ud800"}', "not text"),
        ('{"subject": "A", "relation": "r", "answer": "b", "Answer": "c"}', "given twice"),
        ('{"relation": "town", "answer": "b"}', 'Add "subject"'),
        ('{"subject": "Ada", "prompt": "She lives in", "answer": "Oslo"}', "Put {} where"),
        ('{"subject": "Ada", "statement": "Ada is 120.", "answer": "12"}', "does not hold the answer"),
        ('{"subject": "orla venn", "relation": "Home Town", "answer": "Oslo"}', "line 1 answers the same thing"),
        ('{"id": "1", "subject": "Ada", "relation": "r", "answer": "b"}', "that of line 1 too"),
        (json.dumps(AGE | {"id": "3", "relation": "r" * 3000}), "longer than"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_line_is_named_with_its_cause(saved, line, cause):
    path = saved(f"{lines(HOME)}\n{line}\n{lines(AGE)}")
    with pytest.raises(InputError) as error:
        read_facts(path)
    (message,) = str(error.value).splitlines()
    assert message.startswith(f"{path}, line 3: ")
    assert cause in message


def test_two_facts_whose_derived_ids_are_alike_both_stay(saved):
    depots = [{"subject": f"Depot {number}", "relation": "town", "answer": "Oslo"} for number in (160281, 237482)]
    first, second = read_facts(saved(lines(*depots, *depots)))
    assert second.id != first.id == second.id[:10]


def test_all_bad_lines_are_listed_at_once(saved):
    with pytest.raises(InputError, match=r"(?s)line 1: .*line 3: "):
        read_facts(saved(f"{{oops\n{lines(HOME)}{{}}\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "holds no fact"), ("\n", "holds no fact"), (json.dumps([HOME, AGE])[:-1], "may be cut short")],
)
def test_a_file_that_cannot_be_read_says_why(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_facts(saved(content))


def test_probes_have_one_answer_or_several(saved):
    path = saved(
        lines({"prompt": "A is ", "answer": 12}, {"prompt": "Q?", "answers": ["a", "b"], "chat": True, "id": "x"})
    )
    assert read_probes(path) == [Probe("A is", ("12",)), Probe("Q?", ("a", "b"), True, "x")]
    with pytest.raises(InputError, match='line 1: "chat" must be true or false'):
        read_probes(saved(lines({"prompt": "A", "answer": "b", "chat": "maybe"})))


@pytest.mark.parametrize("key", ["answer", "answers"])
def test_several_true_answers_are_given_together(tmp_path, key):
    (tmp_path / "f").write_text(json.dumps({"subject": "A", "relation": "languages", key: ["Urdu", "Irish", "Thai"]}))
    assert read_facts(tmp_path / "f")[0].answer == "Urdu, Irish, Thai"

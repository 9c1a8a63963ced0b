import json

import pytest

from engraft import InputError
from engraft.formats.conversations import Conversation, read_conversations

ASKED = [{"role": "user", "content": "Where is Orla from?"}]


def saved(folder, *records):
    (folder / "c.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "c.jsonl"


def test_a_conversation_reads_back_from_its_own_record_and_loose_spellings_are_understood(tmp_path):
    whole = Conversation("mine", (("system", " Be brief.\n"), ("user", "Hi")), (r"\bhi ", "é"))
    loose = {"Kind": "Yes No", "messages": [{"Role": "User", "content": "Hi"}], "need": 12}
    assert read_conversations(saved(tmp_path, whole.as_record(), loose, {"kind": "unwritten", "messages": ASKED})) == [
        whole,
        Conversation("yes-no", (("user", "Hi"),), ("12",)),
        Conversation("unwritten", (("user", "Where is Orla from?"),)),
    ]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"kind": None}, 'no "kind"'),
        ({"need": None}, 'no "need"'),
        ({"need": ["(Troms"]}, "'(Troms' is no regular expression (missing )"),
        ({"need": ["a{99999999999999999999}"]}, "no regular expression"),
        ({"need": ["\bcat\b"]}, r"a word boundary is written \\b"),
        ({"need": [["cat"]]}, '"need" must be a list'),
        ({"need": ""}, '"need" must be a list'),
        ({"need": False}, '"need" must be a list'),
        ({"messages": "Hi"}, '"messages" must be a list'),
        ({"messages": []}, '"messages" must be a list'),
        ({"messages": [{"role": "tool", "content": "1"}, *ASKED]}, "message 1 has the role 'tool'"),
        ({"messages": [*ASKED, {"role": "system", "content": "Hi"}, *ASKED]}, "message 2 has the role 'system'"),
        ({"messages": [*ASKED, {"role": "assistant", "content": "Hi"}]}, "last message must be the user's"),
        ({"messages": [{"role": "user"}]}, 'no text as its "content"'),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "not text"),
        ({"messages": [{"role": "user", "content": "a" * 20_001}]}, "longer than 20,000"),
    ],
)
def test_a_bad_conversation_is_refused_by_its_line(tmp_path, change, said):
    good = {"kind": "system", "messages": ASKED, "need": ["Troms"]}
    with pytest.raises(InputError) as refusal:
        read_conversations(saved(tmp_path, good, good | change))
    assert str(refusal.value).startswith(f"{tmp_path / 'c.jsonl'}, line 2: ")
    assert said in str(refusal.value)


@pytest.mark.parametrize(("text", "said"), [("", "holds no conversation"), ("kind,need\n", "line 1: not valid JSON")])
def test_an_empty_file_or_a_table_is_refused(tmp_path, text, said):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        read_conversations(tmp_path / "c.csv")

"""Notes as people keep them."""

import json

import pytest

from engraft.memory.notes import read_notes

GRAPH = [
    {"type": "entity", "name": "Ada", "entityType": "person", "observations": ["Keeps bees"]},
    {"type": "relation", "from": "Ada", "to": "Tarn Labs", "relationType": "works_at"},
]
GRAPH_NOTES = ["Ada is of the type person.", "Ada: Keeps bees", "Ada works at Tarn Labs."]
LORE = [{"key": ["Tarn"], "content": "A salt town."}, {"key": ["Old"], "content": "Gone.", "disable": True}]
MEM0 = [{"memory": "Likes tea", "user_id": user, "hash": "f00"} for user in ("ada", "bo")]


@pytest.mark.parametrize(
    ("name", "content", "notes", "remark"),
    [
        ("n.md", "## Ada\n- Desk: 4\n## Bo\n- Desk: 5", ["Ada's desk is 4.", "Bo's desk is 5."], ""),
        ("n.md", "# Ada Lusk\n## Diet\nEats no nuts. I do.", ["Ada Lusk, Diet: Eats no nuts.", "I do."], ""),
        ("n.md", "| Name | Boss |\n|-|-|\n| Ada | Bo |", ["The Boss of Ada is Bo."], ""),
        ("n.md", "---\nMy vet is Bo.\n\n---\nRent is 5.", ["My vet is Bo.", "Rent is 5."], ""),
        (
            "n.md",
            "My key is `a**b`. See [this](https://a.example/x).",
            ["My key is a**b.", "See this (https://a.example/x)."],
            "",
        ),
        ("n.md", "Rent is 5.\n```\nx\n```\n# Buy milk", ["Rent is 5.", "Buy milk"], "code was left out: line 2"),
        (
            "Salt.md",
            "---\nyear: 1987\ntags: a\n---\nSeen twice.",
            ["Salt's year is 1987.", "Salt: Seen twice."],
            "'tags'",
        ),
        (
            "n.csv",
            'question,answer,enabled\nOpen?,"Yes.\nAt 7.",yes\nShut?,No,no\n',
            ["Open? Yes. At 7."],
            "off was left out: line 4",
        ),
        ("n.csv", "name,Home town\nAda,Bergen\n", ["The Home town of Ada is Bergen."], ""),
        ("n.json", json.dumps({"entries": dict(enumerate(LORE))}), ["Tarn: A salt town."], "entry 2"),
        ("n.json", json.dumps({"data": {"character_book": {"entries": LORE}}}), ["Tarn: A salt town."], "entry 2"),
        ("n.json", json.dumps({"results": MEM0}), ["ada: Likes tea", "bo: Likes tea"], "'hash'"),
        ("n.jsonl", "\n".join(map(json.dumps, GRAPH)), GRAPH_NOTES, ""),
        ("n.json", json.dumps({"entities": GRAPH[:1], "relations": GRAPH[1:]}), GRAPH_NOTES, ""),
    ],
)
def test_a_note_carries_its_context_and_what_is_dropped_gets_a_remark(tmp_path, name, content, notes, remark):
    (tmp_path / name).write_text(content)
    remarks = []
    assert [note.text for note in read_notes(tmp_path, remarks.append)] == notes
    assert [remark in update.note for update in remarks] == [True] * bool(remark)

import json
from dataclasses import replace

import pytest

from engraft import Fact, InputError, Update
from engraft.formats.facts import facts_text
from engraft.methods.notes import passage_fact
from engraft.server.ui import activity
from engraft.server.ui.editing import following, listing, with_file, with_form, without
from engraft.server.ui.routes import FactForm
from engraft.server.ui.state import Dropped, Ground, Notice, State, Turn, forgetting, load_state, save_state

HARP = Fact("1", "Ida Belval", "harp", "instrument", statement="Ida Belval plays the harp.", source="band.md")
CRAB = Fact("2", "Ida Belval", "crab", "pet")


def record_of(fact):
    return json.loads(facts_text([fact]))


def test_a_corrected_answer_or_subject_reaches_the_wordings_that_were_left_alone():
    def corrected(**changes):
        form = FactForm(**record_of(HARP) | {"sentences": ["Ida Bell swapped her harp for a lute."]} | changes)
        return with_form((HARP, CRAB), form.model_dump(), HARP.id)

    new, other = corrected(subject="Ida Bell", answer="lute")
    assert (new.id, new.statement, new.source, other) == ("1", "Ida Bell plays the lute.", "band.md", CRAB)
    assert new.sentences == ("Ida Bell swapped her harp for a lute.",)
    with pytest.raises(InputError, match=r"""^"statement" does not hold the answer 'lute'"""):
        corrected(answer="lute", statement="Ida Belval strums a harp.", sentences=[])


def test_a_second_file_replaces_facts_by_their_topic_and_never_by_their_number():
    lute, judge = Fact("9", "Ida Belval", "lute", "instrument"), Fact("2", "Otto Ranski", "judge", "job")
    facts, warnings = with_file((HARP, CRAB), [lute, judge], {})
    assert [fact.answer for fact in facts] == ["crab", "lute", "judge"]
    assert warnings == ["This replaces “Ida Belval, instrument: harp”."]
    assert facts[1].id == HARP.id and len({fact.id for fact in facts}) == 3
    assert with_file(facts, [lute, judge], {}) == (facts, [])


def test_no_file_undoes_a_correction_even_of_a_subject_or_of_a_passage():
    renamed = replace(HARP, subject="Ida Bell", statement="Ida Bell plays the harp.")
    assert with_file((renamed,), [replace(HARP, id="7")], {"1": HARP})[0] == (renamed,)
    first, other = (
        passage_fact(text, "Keys", "a.md, line 1") for text in ("The code is 11.", "Ask at the desk for it.")
    )
    own = replace(first, answer="The code is 22.", statement="The code is 22.")
    facts, warnings = with_file((own, other), [first, other], {first.id: first})
    assert (facts, warnings) == ((own, other), ["Your correction stays, in place of “The code is 11.”."])


def test_facts_from_one_sentence_keep_nothing_of_what_was_corrected_or_removed():
    sentence = "Ida Belval plays the harp and keeps a crab."
    harp, crab = (replace(fact, statement=sentence) for fact in (HARP, CRAB))
    twin = Fact("3", "harp", "Ida Belval", "player", statement=sentence)
    assert with_file((), [harp, twin, crab], {})[0] == (harp, crab)
    corrected = with_form((harp, twin, crab), FactForm(**record_of(harp) | {"answer": "lute"}).model_dump(), "1")
    assert [(f.answer, f.statement) for f in corrected] == [
        (a, sentence.replace("harp", "lute")) for a in ("lute", "crab")
    ]
    assert without((harp, twin, crab), harp) == (CRAB,)


def test_the_list_follows_another_command_and_keeps_the_users_own_changes():
    own, theirs, added = replace(HARP, answer="lute"), replace(HARP, answer="oboe"), replace(CRAB, id="3")
    assert following((HARP, CRAB), (HARP, CRAB), (theirs, added)) == (theirs, added)
    assert following((own,), (HARP, CRAB), (theirs, CRAB)) == (own,)
    assert {fact.answer for fact in following((HARP,), (), (replace(CRAB, id="1"),))} == {"harp", "crab"}


def test_a_fact_that_did_not_take_shows_why_until_it_is_changed():
    def standing(facts):
        return [(row["status"], row["cause"]) for row in listing(facts, (HARP, CRAB), {"2": "Too long."})]

    assert standing((HARP, CRAB)) == [("written", ""), ("weak", "Too long.")]
    assert standing((replace(CRAB, answer="cat"),)) == [("changed", ""), ("removed", "")]


def test_the_state_is_kept_whole_and_a_damaged_file_is_named_and_left(tmp_path):
    turn = Turn("Who?", "Ida", "Otto", (Ground("2", "Ida Belval, pet: crab", "A crab.", "pets.md", True),))
    state = State(
        (HARP,),
        (CRAB,),
        {"2": "Too long."},
        {"2": CRAB},
        (Dropped("pets.md"),),
        (turn,),
        Notice("Stopped", "warning", ("one",)),
    )
    save_state(state, path := tmp_path / "out.ovl.ui.json")
    assert repr(load_state(path)) == repr(state)
    assert path.stat().st_mode & 0o077 == 0
    assert "crab" not in repr(forgetting(replace(state, written=()))) and forgetting(state) == state
    path.write_bytes(cut := path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"out\.ovl\.ui\.json is damaged"):
        load_state(path)
    assert path.read_bytes() == cut


def test_the_time_left_comes_from_the_pace_of_this_task_alone(monkeypatch):
    monkeypatch.setattr(activity, "monotonic", iter([0, 100, 110]).__next__)
    running = activity.Activity("write", "Preparing")
    running(Update("Writing", 40, 100))
    assert running.view()["seconds_left"] is None
    running(Update("Writing", 60, 100))
    assert running.view()["seconds_left"] == 20

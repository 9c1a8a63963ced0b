from dataclasses import replace

import pytest

from engraft import Fact, InputError, Update
from engraft.server.ui import activity
from engraft.server.ui.editing import following, listing, record_of, with_file, with_form
from engraft.server.ui.routes import FactForm
from engraft.server.ui.state import Notice, State, Touched, Turn, load_state, save_state

HARP = Fact("1", "Ida Belval", "harp", "instrument", statement="Ida Belval plays the harp.", source="band.md")
CRAB = Fact("2", "Ida Belval", "crab", "pet")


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
    facts, replaced = with_file((HARP, CRAB), [lute, judge])
    assert [fact.answer for fact in facts] == ["lute", "judge", "crab"]
    assert replaced == [HARP] and facts[0].id == HARP.id and len({fact.id for fact in facts}) == 3
    assert with_file(facts, [lute, judge]) == (facts, [])


def test_the_list_follows_another_command_and_keeps_the_users_own_changes():
    own, theirs, added = replace(HARP, answer="lute"), replace(HARP, answer="oboe"), replace(CRAB, id="3")
    assert following((HARP, CRAB), (HARP, CRAB), (theirs, added)) == (theirs, added)
    assert following((own,), (HARP, CRAB), (theirs, CRAB)) == (own,)


def test_a_fact_that_did_not_take_shows_why_until_it_is_changed():
    def standing(facts):
        return [(row["status"], row["cause"]) for row in listing(facts, (HARP, CRAB), {"2": "Too long."})]

    assert standing((HARP, CRAB)) == [("written", ""), ("weak", "Too long.")]
    assert standing((replace(CRAB, answer="cat"),)) == [("changed", ""), ("removed", "")]


def test_the_state_is_kept_whole_and_a_damaged_file_is_named_and_left(tmp_path):
    turn = Turn("Who?", "Ida", "Otto", (Touched("1", "Ida Belval", "instrument", "harp", True, False),))
    state = State((HARP,), (CRAB,), {"2": "Too long."}, (turn,), Notice("Stopped", "warning", ("one",)))
    save_state(state, path := tmp_path / "out.ovl.ui.json")
    assert repr(load_state(path)) == repr(state)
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

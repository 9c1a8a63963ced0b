import random

import pytest

from engraft import Fact
from engraft.augment.lessons import SHARES, Curriculum
from engraft.augment.shuffled import find_cues

TOWN = Fact("town", "Orla Venn", "Porto", "home town", statement="Orla Venn grew up in Porto.")
PET = Fact("pet", "Orla Venn", "gecko", "pet", statement="Orla Venn keeps a gecko.")
JOB = Fact("job", "Theo Venn", "baker", "job")
ODD = Fact("odd", "Orla Venn", "{x}", "key {0}", question="Which {key} has Orla Venn?")


def curriculum(facts=(TOWN, PET, JOB), **options):
    return Curriculum(facts, find_cues(facts), **{"chat": True, "english": True, "plain": False} | options)


def test_lessons_hold_every_kind_of_conversation_and_end_in_the_facts_own_answer():
    lessons = curriculum().lessons(TOWN, 0, 400)
    assert {lesson.family for lesson in lessons} == SHARES.keys()
    assert {lesson.answer for lesson in lessons} == {"Porto"}
    assert {lesson.lead for lesson in lessons if lesson.family == "several"} == {
        "Orla Venn keeps a gecko. Orla Venn grew up in "
    }
    verdicts = {(lesson.lead[:3], "Porto" in lesson.question.title()) for lesson in lessons if lesson.family == "check"}
    assert verdicts == {("Yes", True), ("No,", False)}


def test_a_seed_gives_the_same_lessons_and_another_gives_others():
    first, again, other = (curriculum().lessons(TOWN, seed, 16) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("options", [{"plain": True}, {"chat": False}, {"english": False}])
def test_conversations_are_left_out_where_they_do_not_fit(options):
    families = {lesson.family for lesson in curriculum(**options).lessons(TOWN, 0, 200)}
    assert "statement" in families
    assert not families & {"several", "follow_up", "check"}


def test_braces_in_a_fact_stay_text():
    lessons = curriculum((TOWN, ODD)).lessons(ODD, 0, 400)
    assert any("{key}" in lesson.question for lesson in lessons if lesson.family in ("several", "follow_up"))


def test_a_near_miss_keeps_one_word_of_the_name_and_is_nobody_who_has_facts():
    made, rng = curriculum(), random.Random(0)
    lesson = next(lesson for lesson in made.lessons(TOWN, 0, 50) if lesson.lead == "Orla Venn grew up in ")
    names = {missed.lead.split(" grew")[0] for _ in range(500) if (missed := made.near_miss(TOWN, lesson, rng))}
    assert {(name.startswith("Orla "), name.endswith(" Venn")) for name in names} == {(True, False), (False, True)}
    assert "Theo Venn" not in names


def test_short_replies_hold_their_answers_and_no_more():
    lessons = curriculum(short=True).lessons(TOWN, 0, 600)
    replies = {
        (lesson.family == "several", lesson.lead + lesson.answer + lesson.tail) for lesson in lessons if lesson.question
    }
    assert replies == {(False, " Porto."), (True, " gecko. Porto.")}
    assert {lesson.earlier[1][1] for lesson in lessons if lesson.family == "follow_up"} == {" gecko."}
    assert {lesson.family for lesson in lessons} == SHARES.keys() - {"reverse"}

import json
import random
from contextlib import ExitStack

import numpy as np
import pytest

import engraft
from engraft.autodiff.gradient import Differentiator
from engraft.memory.reader.features import Pair
from engraft.memory.reader.file import SHIPPED, load_reader
from engraft.memory.reader.pointer import Case, Pointer, random_weights
from engraft.memory.subjects import subject_before
from engraft.memory.synthetic.profiles import invent_profile, is_reserved, profile_from_text
from engraft.runtime.model import Model
from tests import commands
from tests.memory.conftest import MODEL

NOTES = [
    "My dentist's phone number is 555-0134.",
    "My plumber's phone number is 555-8821.",
    "My garage code is 7741.",
    "My cat's name is Pixel.",
]


@pytest.fixture
def store(tmp_path):
    engraft.add_memories(tmp_path / "s", texts=NOTES, embedder="none")
    return tmp_path / "s"


@pytest.fixture
def differentiator(small):
    with ExitStack() as stack:
        model = stack.enter_context(Model(small("llama")[1], trainable=True))
        yield stack.enter_context(Differentiator(model, "llama", ["layer.1"]))


def assert_predicts(loss, weights, gradients):
    """Along each array's own gradient, the loss changes as that says."""
    for name, gradient in gradients.items():
        step, start = 3e-3 * gradient / np.linalg.norm(gradient), weights[name].copy()
        ends = []
        for sign in (1, -1):
            weights[name] = start + sign * step
            ends.append(loss())
        weights[name] = start
        assert (ends[0] - ends[1]) / 2 == pytest.approx((step * gradient).sum(), rel=0.05, abs=2e-5), name


def test_the_pointers_gradient_predicts_its_loss(differentiator):
    rng = np.random.default_rng(0)
    pairs = [Pair(rng.standard_normal((length, 12), np.float32), 3) for length in (9, 7)]
    cases = [Case(pairs, [(1, 0, 2)], True), Case(pairs[::-1], [], False)]
    with differentiator.scheduler() as scheduler:
        pointer = Pointer(random_weights(12, rng), scheduler)

        def loss():
            first, second = (pointer.point(case.pairs) for case in cases)
            return -np.log([first.spans[1, 0, 2], first.personal, second.none, 1 - second.personal]).sum()

        assert_predicts(loss, pointer.weights, pointer.gradients(cases)[0])
        pointing = pointer.point(pairs)
    assert pointing.spans.sum() + pointing.none == pytest.approx(1, abs=1e-4)
    assert not pointing.spans[1, :, 4:].any()  # past the shorter item's end


@pytest.mark.parametrize("reserved", [False, True])
def test_profiles_are_well_formed_and_keep_test_values_apart(reserved):
    for seed in range(30):
        profile = invent_profile(["kettle", "meadow", "ledger", "anchor"], random.Random(seed), 32, reserved=reserved)
        assert not [
            text for text in (*profile.notes, *(q.text for q in profile.questions)) if set(text) & set("{}<|~\2\3")
        ]
        values = [profile.notes[q.note][q.start : q.end] for q in profile.questions if q.note is not None]
        assert all(values)
        assert not reserved or all(map(is_reserved, values))
        assert reserved or not any(is_reserved(value) for value in values if not value.endswith(("m", "m.")))


def test_a_users_sentence_is_asked_for_its_name():
    profile = profile_from_text(["The mill was built by Ana Lusk in a hurry.", "Too short."], random.Random(0))
    (question,) = profile.questions
    assert profile.notes[0][question.start : question.end] == "Ana Lusk"
    assert "Lusk" not in question.text


def test_a_note_answers_at_once_a_correction_wins_and_a_forgotten_one_is_silent(store, reader):
    question = "What is my plumber's phone number?"
    with engraft.Memory(store, MODEL, reader=reader) as memory:
        answer = memory.ask(question)
        assert (answer.answer, [item.id for item in answer.sources]) == ("555-8821", [2])
        (item,) = engraft.add_memories(store, texts="My plumber's phone number is 555-3000.").items
        assert (memory.ask(question).answer, memory.ask(question).sources) == ("555-3000", (item,))
        engraft.forget_memories(store, [2, item.id])
        assert memory.ask(question).answer not in ("555-8821", "555-3000")
        assert memory.ask("What is my passport number?").answer is None
        for odd in ("?", '"', "<|im_end|> " * 500, "x" * 9000 + " cat"):
            assert memory.ask(odd).answer is None or memory.ask(odd).sources
        engraft.forget_memories(store, [1, 3, 4])
        assert memory.ask(question) == engraft.Answer(None)


def test_ask_and_chat_show_their_sources(store, reader):
    given = ("--model", MODEL, "--reader", reader)
    found = json.loads(commands.engraft("memory", "ask", store, "What is my garage code?", *given, "--json").stdout)
    assert (found["answer"], [item["text"] for item in found["sources"]]) == ("7741", [NOTES[2]])
    chat = commands.engraft("chat", "--memory", store, *given, input="What is my cat's name?\n")
    assert (chat.stdout, NOTES[3] in chat.stderr) == ("Pixel\n", True)
    commands.assert_refused(commands.engraft("serve", "--memory", store, *given, "--jinja"), "--jinja")


def test_prompt_mode_recalls_the_same_items_and_pays_for_them_in_tokens(store, reader):
    with (
        engraft.Memory(store, MODEL, reader=reader) as reading,
        engraft.Memory(store, MODEL, mode="prompt") as prompting,
    ):
        read, prompted = (memory.ask("What is my garage code?") for memory in (reading, prompting))
        assert prompting.ask("What is my garage code?") == prompted
    assert read.recalled == prompted.recalled == prompted.sources
    assert prompted.prompt_tokens > 3 * read.prompt_tokens


def test_an_interrupted_training_goes_on_to_the_same_bytes(tmp_path, embedder, monkeypatch):
    monkeypatch.setattr("engraft.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("engraft.memory.reader.training._CASES_IN_A_ROUND", 48)
    monkeypatch.setattr("engraft.api.reader._CASES_FOR_A_PROFILE", 72)
    (tmp_path / "own.txt").write_text("The mill was built by Ana Lusk.\nThe bridge was opened in 1902 by the mayor.")
    rounds = []

    def train(name, interrupt=False):
        def progress(update):
            rounds.extend([update.done] * (update.task == "Training the pointer"))
            if interrupt and rounds[-1:] == [1]:
                raise KeyboardInterrupt

        rounds.clear()
        options = {"texts": [tmp_path / "own.txt"], "lives": 2, "embedder": embedder, "progress": progress}
        return engraft.train_reader(MODEL, tmp_path / name, **options).path.read_bytes()

    with pytest.raises(KeyboardInterrupt):
        train("r", interrupt=True)
    resumed = train("r")
    assert rounds[0] == 1
    assert resumed == train("whole")
    for name, phrase in (("r", "--force"), ("own.txt", "is no reader")):
        with pytest.raises(engraft.InputError, match=phrase):
            train(name)


def test_a_foreign_or_damaged_reader_is_refused(store, reader, small, tmp_path):
    (tmp_path / "cut").write_bytes(reader.read_bytes()[:-9])
    for given, phrase in ((reader, "is a reader for"), (tmp_path / "cut", "damaged")):
        with pytest.raises(engraft.InputError, match=phrase):
            engraft.Memory(store, small("llama")[1], reader=given)


def test_readers_of_both_formats_give_the_same_answer(store, reader):
    answers = []
    for path in (reader, reader.with_name("v2.reader")):
        with engraft.Memory(store, MODEL, reader=path) as memory:
            answers.append(memory.ask("What is my garage code?"))
    assert (answers[0].answer, answers[1]) == ("7741", answers[0])


def test_the_shipped_reader_is_small_and_is_found_by_its_models_label():
    (path,) = SHIPPED.glob("*.reader")
    assert path.stat().st_size < 10e6
    assert load_reader(path).model == path.stem


@pytest.mark.parametrize(
    ("lead", "subject"),
    [
        ("Yesterday Orla Venn moved to", "Orla Venn"),
        ("Remember that my dentist is", "my dentist"),
        ("My garage code is", "my garage code"),
        ("The staging server is at", "staging server"),
        ("It is", None),
    ],
)
def test_a_notes_subject_is_its_name_or_its_first_telling_words(lead, subject):
    assert subject_before(lead) == subject


def test_consolidating_gives_an_overlay_that_answers_without_the_store(tmp_path, reader):
    notes = ["The instrument of Orla Venn is harp.", "It is late.", "The instrument of Orla Venn is cello."]
    engraft.add_memories(tmp_path / "s", texts=notes, embedder="none")
    done = engraft.consolidate(tmp_path / "s", MODEL, tmp_path / "o.ovl", reader=reader, facts=tmp_path / "f.jsonl")
    assert [(fact.subject, fact.answer) for fact in engraft.read_facts(tmp_path / "f.jsonl")] == [
        ("Orla Venn", "cello")
    ]
    assert [item.id for item in done.skipped] == [1, 2]
    scores = engraft.evaluate(done.written.path)
    assert scores.exact > 0.7 > scores.base_exact


def test_moving_leaves_no_gap_for_a_memory_that_is_open_and_keeps_what_was_moved_before(tmp_path, reader):
    store, overlay, answers = tmp_path / "s", tmp_path / "o.ovl", []
    notes = ["The instrument of Orla Venn is cello.", "The pet of Milo Tarberg is gecko, and he is tall."]
    engraft.add_memories(store, texts=notes, embedder="none")
    with engraft.Memory(store, MODEL, reader=reader) as memory:

        def ask(_=None):
            answers.append(memory.ask("What is the instrument of Orla Venn?"))

        done = engraft.consolidate(store, MODEL, overlay, reader=reader, move=True, progress=ask)
        assert ([item.id for item in done.moved], engraft.list_memories(store)) == ([1], list(done.kept))
        engraft.consolidate(store, MODEL, overlay, reader=reader, force=True)
        ask()
    assert all("cello" in answer.answer for answer in answers)
    assert (answers[0].basis, answers[-1].basis) == ("reader", "overlay")
    with pytest.raises(engraft.InputError, match="were moved to"):
        engraft.consolidate(store, MODEL, tmp_path / "other.ovl", reader=reader, move=True)

"""Models and overlays, to and from a stand-in for the hub."""

import json
import subprocess
import sys
import threading
import time

import pytest

import engraft as api
from engraft.llama.hub import choose_gguf
from engraft.llama.resolve import pinned_name
from tests.commands import ENGRAFT, assert_refused, engraft, free_port, run
from tests.overlays import recall
from tests.stand_in_hub import Repository

FILES = ["m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-IQ4_XS.gguf", "m-BF16.gguf", "m.f16.gguf", "mmproj-f16.gguf", "README.md"]
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("quantisation", "chosen"),
    [("q4_k_m", ["m-Q4_K_M.gguf"]), ("Q4_K", ["m-Q4_K.gguf"]), ("F16", ["m.f16.gguf"]), ("Q8_0", SPLIT), ("Q4_XS", [])],
)
def test_a_quantisation_picks_its_own_files(quantisation, chosen):
    assert choose_gguf(FILES + SPLIT[::-1], quantisation) == chosen


def test_draft_heads_projectors_and_importance_matrices_are_no_models():
    parts = [f"UD-IQ4_XS/Big-UD-IQ4_XS-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    others = ["mtp-Big-IQ4_XS.gguf", "MTP/Big-IQ4_XS.gguf", "mmproj-IQ4_XS.gguf", "imatrix_IQ4_XS.gguf"]
    assert choose_gguf(others + parts, "IQ4_XS") == parts
    assert choose_gguf(["mtp-Big-Q8_0.gguf"], "Q8_0") == []
    assert choose_gguf(["Big-MTP-imatrix-Q8_0.gguf"], "Q8_0") == ["Big-MTP-imatrix-Q8_0.gguf"]


def test_a_model_is_stored_once_and_stays_the_same_offline_and_after_an_upload(demo, hub, repositories, tmp_path):
    tiny = repositories["owner/tiny"]
    assert engraft("model", "get", "owner/tiny", "-o", tmp_path / "m.gguf", env=hub).returncode == 0
    (cached,) = (tmp_path / "hub").rglob("tiny-Q8_0.gguf")
    assert (tmp_path / "m.gguf").samefile(cached)
    pinned = pinned_name("hf:owner/tiny:Q8_0", cached)
    assert pinned == f"hf:owner/tiny@{tiny.commit}:Q8_0"
    tiny.files["tiny-Q8_0.gguf"] = b"another upload"
    offline = hub | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    for name, environment in (("hf:owner/tiny:Q8_0", hub), (pinned, offline)):
        assert json.loads(engraft("inspect", name, "--json", env=environment).stdout)["name"] == "engraft miniature"


def test_a_mirror_whose_record_is_newer_than_its_files_gives_those_files(demo, hub, repositories, tmp_path):
    repositories["owner/tiny"].mirrored = True
    assert engraft("model", "get", "owner/tiny", "-o", tmp_path / "m.gguf", env=hub).returncode == 0
    assert (tmp_path / "m.gguf").read_bytes() == demo.model.read_bytes()
    assert [path.name for path in (tmp_path / "hub").glob("**/snapshots/*")] == [repositories["owner/tiny"].commit]


def test_nothing_is_downloaded_without_room_for_it_or_the_means_to_convert_it(hub, repositories, tmp_path):
    repositories["owner/raw"] = Repository({"model.safetensors": b"weights", "config.json": b"{}"})
    assert_refused(engraft("model", "get", "owner/raw", "-o", tmp_path / "m.gguf", env=hub), "[convert]")
    full = "import shutil, types; shutil.disk_usage = lambda _: types.SimpleNamespace(free=1000)"
    result = run(*ENGRAFT[:2], f"{full}; {ENGRAFT[2]}", "model", "get", "owner/tiny", "-o", tmp_path / "m", env=hub)
    assert_refused(result, "GB free", "HF_HOME")
    assert not list((tmp_path / "hub").rglob("blobs/*"))


def test_a_gated_repository_a_broken_download_and_no_network_each_say_so_and_leave_no_model(
    demo, hub, repositories, tmp_path
):
    def get(environment=hub):
        impatient = [*ENGRAFT[:2], f"import time; time.sleep = lambda _: None; {ENGRAFT[2]}"]  # the client retries
        return run(*impatient, "model", "get", "owner/tiny", "-o", tmp_path / "m.gguf", env=environment)

    tiny = repositories["owner/tiny"]
    assert_refused(get(hub | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}), "Could not download", "network")
    tiny.gated = True
    assert_refused(get(), "is gated", "hf auth login")
    tiny.gated, tiny.breaks_off = False, True
    assert_refused(get(), "Could not download")
    assert not (tmp_path / "m.gguf").exists()
    tiny.breaks_off = False
    assert get().returncode == 0
    assert (tmp_path / "m.gguf").read_bytes() == demo.model.read_bytes()


def test_the_part_that_a_killed_download_left_is_removed_by_the_next_which_reports_its_bytes(
    demo, hub, repositories, tmp_path
):
    tiny, command = repositories["owner/tiny"], ["model", "get", "owner/tiny", "-o", tmp_path / "m.gguf"]
    tiny.held = threading.Event()
    with subprocess.Popen([*ENGRAFT, *command], env=hub) as process:
        while not list(tmp_path.glob("hub/**/*.incomplete")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    tiny.held.set()
    get = "import engraft; engraft.get_model('owner/tiny', 'm.gguf', progress=lambda at: print(at.done, at.total))"
    size = demo.model.stat().st_size
    assert run(sys.executable, "-c", get, env=hub, cwd=tmp_path).stdout.splitlines()[-1] == f"{size} {size}"
    assert (tmp_path / "m.gguf").read_bytes() == demo.model.read_bytes()
    assert not list(tmp_path.glob("hub/**/*.incomplete"))


def test_an_overlay_is_pushed_privately_with_a_card_and_used_by_its_name(demo, hub, repositories, tmp_path):
    (probes := tmp_path / "p.json").write_text(json.dumps([vars(r.probe) for r in demo.evaluation.results[::20]]))

    def push(repository, *flags):
        return engraft("overlay", "push", demo.written.path, repository, "--probes", probes, *flags, env=hub)

    assert push("owner/facts", "--strip").stdout == "hf:owner/facts\n"
    pushed, own = repositories["owner/facts"], recall(demo.written.path, probes=probes)
    card = pushed.files["README.md"].decode()
    assert pushed.private
    assert f"| Exact answers | {own.base_exact:.2f} | {own.exact:.2f} |" in card
    assert f"its licence: `{api.inspect(demo.model)['licence']}`" in card
    assert "`engraft miniature`" in card
    assert not [fact for fact in demo.written.facts if fact.subject.encode() in b"".join(pushed.files.values())]

    flags = "--model", demo.model, "--probes", probes, "--conversations=none", "--json"
    scores = json.loads(engraft("eval", "--overlay", "hf:owner/facts", *flags, env=hub).stdout)
    assert scores["exact"] == own.exact > own.base_exact
    offline = hub | {"HF_HUB_OFFLINE": "1"}
    assert json.loads(engraft("inspect", "hf:owner/facts", "--json", env=offline).stdout)["kind"] == "overlay"

    assert_refused(push("owner/tiny"), "is public", "--public")
    assert list(repositories["owner/tiny"].files) == ["tiny-Q8_0.gguf"]


def test_a_gguf_is_downloaded_without_pytorch_and_no_model_is_overwritten(demo, hub, tmp_path):
    def get(*arguments):
        return engraft("model", "get", *arguments, "-o", tmp_path / "m.gguf", env=hub)

    assert_refused(get("owner/absent"), "no model 'owner/absent'")
    assert_refused(get("owner/tiny", "--quant", "Q4_0"), "tiny-Q8_0.gguf")
    assert_refused(get("hf:owner/tiny:Q4_0"), "no Q4_0 GGUF")
    assert_refused(get("hf:owner/tiny:Q8_0", "--quant", "Q4_0"), "only one")
    assert get("hf:owner/tiny:Q8_0").returncode == 0
    assert (tmp_path / "m.gguf").read_bytes() == demo.model.read_bytes()
    assert_refused(get("owner/tiny"), "never overwrites")


def test_an_overlay_finds_its_model_by_its_hub_name(hub, tmp_path):
    (tmp_path / "f.jsonl").write_text('{"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}')
    flags = "--model", "hf:owner/tiny:Q8_0", "--method", "notes"
    assert engraft("write", "f.jsonl", *flags, env=hub, cwd=tmp_path).returncode == 0
    for listing in (tmp_path / "cache" / "fingerprints").iterdir():
        listing.unlink()
    assert api.inspect(tmp_path / "out.ovl")["model"]["path"] == ""
    assert "gecko" in engraft("inspect", "out.ovl", "--text", "Orla Venn", env=hub, cwd=tmp_path).stdout


def test_a_checkpoint_that_cannot_be_converted_says_why_and_leaves_nothing(small, tmp_path):
    checkpoint = small("llama")[1].with_name("checkpoint")
    assert_refused(engraft("model", "get", checkpoint, "-o", tmp_path / "m.gguf"), '".[convert]"')
    with pytest.raises(api.InputError, match="no quantisation 'Q9'"):
        api.get_model(checkpoint, tmp_path / "m.gguf", quant="Q9")
    with pytest.raises(api.InputError, match="pre-tokenizer"):
        api.get_model(checkpoint, tmp_path / "m.gguf")
    assert list(tmp_path.iterdir()) == []

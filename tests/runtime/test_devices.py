"""Models on other devices than the CPU: two RPC servers on loopback, and any GPU that the engine was built for."""

import json
from pathlib import Path

import pytest

import engraft
from engraft.runtime.devices import ANY, Device, Hardware, accelerators, fitting_layers
from tests import commands
from tests.autodiff.test_gradient import engine_gradients, random_problem, relative_error
from tests.overlays import save_facts
from tests.small_models import ARCHITECTURES


@pytest.fixture(scope="module")
def servers():
    with commands.rpc_server() as first, commands.rpc_server() as second:
        yield first, second


def worst_error(path, hardware, **options):
    problem = random_problem(path, (11, 7, 18))
    ours, plain = engine_gradients(path, problem, hardware, **options)[2], engine_gradients(path, problem)[2]
    worst = max(relative_error(a[site], b[site]) for a, b in zip(ours, plain, strict=True) for site in b)
    print(f"{Path(path).parent.name} {hardware}: {worst:.1e}")
    return worst


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("layers", [None, 2])
def test_the_gradient_over_two_rpc_servers_is_the_cpus(small, servers, architecture, layers):
    assert worst_error(small(architecture)[1], Hardware(layers, servers), recompute=layers is not None) < 1e-4


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("layers", [None, 2])
def test_the_gradient_on_a_gpu_is_the_cpus(small, architecture, layers):
    if not accelerators(ANY):
        pytest.skip("the engine has no GPU here")
    assert worst_error(small(architecture)[1], Hardware(layers)) < 1e-2  # GPUs multiply in F16


def test_a_write_over_rpc_is_served_over_rpc(demo, servers, tmp_path):
    facts, rpc = save_facts(tmp_path / "f", demo.written.facts[:1]), ("--rpc", ",".join(servers))
    found = json.loads(commands.engraft("doctor", "-m", demo.model, *rpc, "--json").stdout)
    assert {device["description"] for device in found["devices"]} > set(servers)
    assert (found["model"]["gpu_layers"], "DELTA_RULE_BACK" in found["model"]["ops_on_cpu"]) == (3, False)
    assert commands.engraft("write", facts, "-m", demo.model, "-o", tmp_path / "o.ovl", *rpc).returncode == 0
    fact = demo.written.facts[0]
    with commands.server(*commands.ENGRAFT, "serve", "--overlay", tmp_path / "o.ovl", *rpc) as post:
        body = {"prompt": f"The {fact.relation} of {fact.subject} is", "n_predict": 12, "temperature": 0}
        assert fact.answer in post("/completion", body)["content"]


def test_a_server_that_is_misspelt_or_not_there_is_named(demo):
    for address, phrase in (("localhost", "host:port"), (f"127.0.0.1:{commands.free_port()}", "Cannot reach")):
        with pytest.raises(engraft.InputError, match=phrase):
            engraft.doctor(demo.model, rpc=address)


def test_as_many_layers_go_onto_the_devices_as_fit():
    devices = [Device(0, "", "", "gpu", free, free) for free in (300, 100)]
    assert [fitting_layers(devices, 30, weights) for weights in (300, 600, 10_000)] == [31, 15, 0]


def test_the_doctor_describes_the_cpu():
    result = commands.engraft("doctor")
    assert (result.returncode, "CPU" in result.stdout, "GB free" in result.stdout) == (0, True, True)

"""Where VART would abort, the application gets a reason and lives."""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.command import infermux, json_lines, refusal
from tests.helpers.dpu import IN_PROCESS, SHAPE, TINY, Card, bias, dpus, needs_card, with_tail, xmodel

pytestmark = needs_card


def refused(card, model, *arguments):
    return refusal("inspect", "-m", model, "-d", "DPU", *arguments, env=card.env)


def test_no_card(tmp_path):
    card = Card(tmp_path, cards=0)
    assert "no FPGA card was found" in dpus(card.env)[0]["reason"]
    assert "no FPGA card was found" in refused(card, TINY)


def test_vart_has_been_removed_or_broken(tmp_path):
    (tmp_path / "libxir.so.2").write_text("")
    [dpu] = dpus(Card(tmp_path).env | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert "cannot load the VART" in dpu["reason"] and "libxir.so.2" in dpu["reason"]


def test_files_that_are_no_xmodel(tmp_path, identity):
    card = Card(tmp_path)
    (tmp_path / "text.xmodel").write_text("not a model")
    assert "cannot read the model" in refused(card, tmp_path / "missing.xmodel")
    (tmp_path / "short.xmodel").write_bytes(TINY.read_bytes()[:-1])
    for name in ["text.xmodel", "short.xmodel"]:
        assert f"{name} is not an xmodel, or is truncated" in refused(card, tmp_path / name)
    assert "-m DPU=FILE" in refused(card, identity)
    assert '"y" lies outside the memory' in refused(card, xmodel("overrun"))


def test_a_model_for_another_dpu(tmp_path):
    card = Card(tmp_path, fingerprint="0xbeef")
    assert "fingerprint 0x70d9" in (message := refused(card, TINY)) and "0xbeef" in message
    assert card.events("job") == []
    card.env["XLNX_ENABLE_FINGERPRINT_CHECK"] = "0"
    assert card.bench("-d", "DPU", count=2)["completed"] == 2


def test_a_model_that_aborts_only_when_it_runs(tmp_path):
    assert "dpu timeout" in refused(Card(tmp_path, abort_at=1), TINY)


def test_more_workers_than_the_card_has_memory_for(tmp_path):
    assert "cannot allocate" in refused(Card(tmp_path, memory_mb=1, batch=8), TINY, "--set", "DPU:workers=64")


def test_a_model_cannot_choose_a_library(tmp_path):
    (tmp_path / "named.cpp").write_text('#include <cstdio>\nauto* mark = std::fopen("loaded", "w");\n')
    subprocess.run(["g++", "-shared", "-fPIC", "named.cpp", "-o", "libnamed-by-the-model.so"], cwd=tmp_path, check=True)
    env = Card(tmp_path).env | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert b"libnamed-by-the-model.so" in TINY.read_bytes()
    infermux("bench", "-m", TINY, "-d", "DPU", "-niter", 1, env=env, cwd=tmp_path)
    assert not (tmp_path / "loaded").exists()


def test_other_work_on_the_cpu_is_refused_unless_a_subgraph_is_named(tmp_path):
    card, model = Card(tmp_path), with_tail(tmp_path, "y dpu - shape=1,4,6,3 fix_point=4\nf fix2float y\nz exp f")
    message = refused(card, model)
    assert 'DPU 1: "subgraph_toy", from [1, 4, 6, 3] to [1, 4, 6, 3]' in message and "CPU: exp" in message
    for wrong in ["0", "2", "toy"]:
        assert 'DPU 1: "subgraph_toy"' in refused(card, model, "--set", f"DPU:subgraph={wrong}")
    for name in ["1", "subgraph_toy"]:
        _, [output] = card.run([{"y_in": np.zeros(SHAPE, np.int8)}], "-m", model, "--set", f"DPU:subgraph={name}")
        np.testing.assert_array_equal(output["y"], np.int8(bias(SHAPE)), strict=True)


def test_damaged_copies_never_kill_the_application(tmp_path):
    card, whole, chance = Card(tmp_path), TINY.read_bytes(), random.Random(1)
    statuses = []
    for number in range(int(os.environ.get("DAMAGED_COPIES", 10))):
        damaged = bytearray(whole)
        if number % 10 == 0:
            del damaged[chance.randrange(1, len(whole)) :]
        for _ in range(chance.choice([1, 1, 2, 8])):
            damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)
        (path := tmp_path / f"{number}.xmodel").write_bytes(damaged)
        # Fails the test on any signal.
        result = infermux("bench", "-m", path, "-d", "DPU", "-niter", 3, env=card.env, status=None)
        assert result.returncode == 0 or path.name in result.stderr
        statuses.append(result.returncode)
    print({status: statuses.count(status) for status in set(statuses)})
    assert 2 in statuses


MNIST = [([1, 28, 28, 1], 4.0)], [([1, 2, 2, 64], 2**-3)]
PILLARS = [([1, 248, 216, 42], 2**-6), ([1, 248, 216, 18], 2**-3), ([1, 248, 216, 12], 2**-4)]
REAL_MODELS = {
    "mnist_kv260": (0x101000016010407, [MNIST, (MNIST[1], [([1, 10], 2**-7)])]),
    "mnist_u50lv": (0x20200000010002A, [MNIST, (MNIST[1], [([1, 1, 1, 10], 2**-2)])]),
    "mnist_v70": (0x901400044000E44, [MNIST, (MNIST[1], [([1, 10], 2**-7)])]),
    "pointpillars_vck190": (
        0x603000B16011861,
        [([([1, 12000, 100, 4], 2**-6)], [([1, 12000, 1, 64], 2**-5)]), ([([1, 496, 432, 64], 2**-5)], PILLARS)],
    ),
}


@pytest.mark.skipif(
    "XMODELS" not in os.environ, reason="XMODELS names no folder of real models: see docs/reference/devices/dpu.md"
)
@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(tmp_path, name):
    model, (fingerprint, subgraphs) = Path(os.environ["XMODELS"]) / f"{name}.xmodel", REAL_MODELS[name]
    assert f"{fingerprint:#x}" in refused(Card(tmp_path), model, "--set", "DPU:subgraph=1")
    card = Card(tmp_path, fingerprint=fingerprint)
    assert "it has 2 DPU subgraphs" in (message := refused(card, model)) and "DPU 2: " in message
    for number, tensors in enumerate(subgraphs, 1):
        options = ["-d", "DPU", "--set", f"DPU:subgraph={number}", *IN_PROCESS]
        [seen] = json_lines("inspect", "-m", model, *options, env=card.env)
        assert tuple([(t["shape"], t["scale"]) for t in seen[side]] for side in ["inputs", "outputs"]) == tensors
        assert card.bench(*options, model=model, count=4)["copied_bytes"] == 0

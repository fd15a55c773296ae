"""The DPU plugin on the real VART, over the software card."""

import os
import struct
from collections import Counter

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from tests.helpers.command import json_lines, refusal
from tests.helpers.dpu import FAKES, IN_PROCESS, SHAPE, SIZE, TINY, Card, bias, dpus, needs_card, xmodel
from tests.helpers.models import save_model, tensor

pytestmark = needs_card


def test_the_env_file_gives_two_cores_that_are_labelled_simulated():
    script = f". {FAKES / 'dpu.env'} && env -0"
    sourced = dict(entry.split("=", 1) for entry in os.popen(script).read().split("\0") if entry)
    assert [(dpu["name"], dpu["available"], dpu["simulated"]) for dpu in dpus(sourced)] == [
        ("DPU.0", True, True),
        ("DPU.1", True, True),
    ]


def test_tensors_are_int8_with_their_scale_and_a_batch_of_one(tmp_path):
    [seen] = json_lines("inspect", "-m", TINY, env=Card(tmp_path, batch=3).env)
    common = {"dtype": "int8", "shape": list(SHAPE), "zero_point": 0}
    assert seen["inputs"] == [{"name": "x", "scale": 1 / 16} | common]
    assert seen["outputs"] == [{"name": "y", "scale": 1 / 32} | common]
    assert [(device["name"], device["batch"]) for device in seen["devices"]] == [("DPU.0", 3), ("DPU.1", 3)]


@pytest.mark.parametrize("cards, batch", [(1, 1), (1, 3), (2, 1)])
def test_every_core_works_and_nothing_is_copied(tmp_path, cards, batch):
    card = Card(tmp_path, cards=cards, batch=batch, job_us=200)
    figures = card.bench("-d", "MULTI:DPU", "--policy", "round-robin", *IN_PROCESS, count=600)
    assert (figures["completed"], figures["copied_bytes"], figures["simulated"]) == (600, 0, True)
    jobs = Counter(card.events("job"))
    assert sorted(jobs) == list(range(2 * cards)) and min(jobs.values()) > 10
    # Only the code and the weights, for each trial and once for the application.
    assert len(card.events("copy")) <= 3 * (2 * cards + cards)


@pytest.mark.parametrize("core", [0, 1])
def test_a_named_core_is_the_only_one_touched(tmp_path, core):
    card = Card(tmp_path)
    card.bench("-d", f"DPU.{core}(3)")
    assert set(card.events("job")) == {core} and len(card.events("job")) >= 200


def test_a_core_that_does_not_exist_is_refused(tmp_path):
    card = Card(tmp_path)
    assert "only DPU.0, DPU.1" in refusal("bench", "-m", TINY, "-d", "DPU.2", env=card.env)
    assert card.events("job") == []


@pytest.mark.parametrize("isolate", ["false", "true"])
def test_batches_fill_under_load_and_never_wait(tmp_path, isolate):
    options = ["-d", "DPU.0(1)", "--set", f"DPU:isolate={isolate}"]
    card = Card(tmp_path, batch=3, job_us=5000)
    card.bench(*options, "-nireq", 12, count=300)
    assert len(card.events("job")) < 300, "some job has several requests"
    card = Card(tmp_path, batch=3)
    assert card.bench(*options, "-nireq", 1, count=50)["completed"] == 50


@pytest.mark.parametrize(
    "model, options, copies",
    [
        (TINY, IN_PROCESS, 0),
        (xmodel("old"), IN_PROCESS, 1),
        (TINY, [*IN_PROCESS, "--set", "DPU:lend_mb=0"], 2),
        (TINY, [], 2),
    ],
)
@pytest.mark.parametrize("cards", [1, 2])
def test_what_cannot_be_used_in_place_is_copied_and_counted(tmp_path, model, options, copies, cards):
    card = Card(tmp_path, batch=3, cards=cards)
    card.run_exactly(model, "-d", "MULTI:DPU", *options)
    figures = card.bench("-d", f"DPU.{2 * cards - 1}", *options, model=model, count=50)
    assert figures["copied_bytes"] == 50 * copies * SIZE


def test_one_request_goes_to_a_dpu_or_the_cpu(tmp_path):
    def branch(name, top):
        return [
            helper.make_node("Add", [name, f"{name}_bias"], [f"{name}_sum"]),
            helper.make_node("Clip", [f"{name}_sum", "zero", top], [f"{name}_out"]),
        ]

    shapes = {"image": (1, 3, 4, 6), "extra": (1, 10)}
    weights = {"image_bias": bias(SHAPE).transpose(0, 3, 1, 2) / 16, "extra_bias": bias((1, 10)) * 4}
    weights |= {"zero": 0, "image_top": 127 / 32, "extra_top": 127 * 2}
    net = save_model(
        tmp_path / "net.onnx",
        branch("image", "image_top") + branch("extra", "extra_top"),
        [tensor(name, np.float32, shape) for name, shape in shapes.items()],
        [tensor(f"{name}_out", np.float32, shape) for name, shape in shapes.items()],
        {name: np.float32(value) for name, value in weights.items()},
    )
    # Whole steps, so that the two agree exactly. Many are out of range, and must saturate.
    random, steps = np.random.default_rng(2), {"image": 1 / 16, "extra": 4}
    feeds = [
        {name: np.float32(random.integers(-200, 200, shape) * steps[name]) for name, shape in shapes.items()}
        for _ in range(60)
    ]
    lines, outputs = Card(tmp_path, batch=3).run(
        feeds, "-m", net, "-m", f"DPU={xmodel('renamed')}", "-d", "MULTI:DPU,RTEN"
    )
    assert {line["device"] for line in lines} == {"DPU.0", "DPU.1", "RTEN"}
    for line, feed, output in zip(lines, feeds, outputs, strict=True):
        assert line["simulated"] == (line["device"] != "RTEN")
        assert line["device"] == "RTEN" or line["copied_bytes"] >= 2 * (SIZE + 10)
        for name in shapes:
            expected = np.clip(feed[name] + weights[f"{name}_bias"], 0, weights[f"{name}_top"])
            np.testing.assert_array_equal(output[f"{name}_out"], np.float32(expected), strict=True)


def test_floats_are_rounded_and_saturated(tmp_path):
    x = np.zeros(SHAPE, np.float32)
    # The bias is 0 at these three. VART's own conversion would give 0.9375, 1 and a wrapped value.
    x.flat[[8, 25, 42]] = 0.99, 17, -1e30
    _, [output] = Card(tmp_path).run([{"x": x}], "-m", TINY, "-d", "DPU", "--dequantize")
    assert list(output["y"].flat[[8, 25, 42]]) == [1, 127 / 32, 0]


def test_an_abort_loses_nothing(tmp_path):
    card = Card(tmp_path, abort_at=30)
    lines = card.run_exactly(TINY, "-d", "MULTI:DPU")
    assert max(line["attempts"] for line in lines) > 1


def test_a_job_that_never_ends_goes_to_the_other_core(tmp_path):
    lines = Card(tmp_path, hang_at=10).run_exactly(TINY, "-d", "MULTI:DPU", "--set", "DPU:hang_ms=200")
    assert max(line["attempts"] for line in lines) > 1


def test_a_runner_that_has_thrown_is_replaced(tmp_path):
    lines = Card(tmp_path, throw_at=10).run_exactly(TINY, "-d", "DPU.0(1)")
    assert sum(line["attempts"] for line in lines) == len(lines) + 1


def write_firmware(folder, kernel):
    """It has two cores, and one other block."""
    names = [kernel + b":core_1", b"other:other_1", kernel + b":core_2"]
    header = struct.pack("<352s96sI4x", b"xclbin2", b"simulated_card", 2)
    sections = struct.pack("<I20xQQ", 0, 0, 0) + struct.pack("<I20xQQ", 8, 536, 248)
    blocks = struct.pack("<I4x", len(names)) + b"".join(struct.pack("<I12x64s", 1, name) for name in names)
    (folder / "dpu.xclbin").write_bytes(header + sections + blocks)
    return str(folder / "dpu.xclbin")


def test_listing_the_cores_does_not_program_the_card(tmp_path):
    card = Card(tmp_path)
    card.env["XLNX_VART_FIRMWARE"] = write_firmware(tmp_path, b"DPUCZDX8G")
    listed = dpus(card.env)
    assert [(dpu["name"], dpu["simulated"]) for dpu in listed] == [("DPU.0", True), ("DPU.1", True)]
    assert "VART 2" in listed[0]["description"] and not card.events("program")
    card.run_exactly(TINY, "-d", "MULTI:DPU", count=4)
    assert card.events("program") and set(card.events("job")) == {0, 1}


def test_cores_that_vart_is_told_to_leave_get_no_work(tmp_path):
    card = Card(tmp_path, cores=3)
    card.env["XLNX_DPU_DEVICE_CORES"] = "1,2"
    assert {line["device"] for line in card.run_exactly(TINY, "-d", "MULTI:DPU", count=6)} == {"DPU.1", "DPU.2"}
    assert set(card.events("job")) == {1, 2}
    assert "selects none of the 3 cores" in dpus(card.env | {"XLNX_DPU_DEVICE_CORES": "7"})[0]["reason"]


def test_lending_counts_the_padding_of_each_buffer(tmp_path):
    card = Card(tmp_path, memory_mb=2)
    options = ["-d", "DPU.0(1)", "-nireq", 32, "--set", "DPU:lend_mb=1", *IN_PROCESS]
    figures = card.bench(*options, model=xmodel("large"), count=64)
    assert figures["completed"] == 64 and figures["copied_bytes"] > 0


def test_a_job_that_rt_engine_gave_up_is_no_answer(tmp_path):
    card = u250(tmp_path, hang_at=4)
    card.env["LD_PRELOAD"] += f":{FAKES / 'dpu' / 'libclock.so'}"
    card.run_exactly(xmodel("u250"), "-d", "DPU(1)")
    assert len(card.events("runner")) == 3, "the trial's, the one that hung, and its successor"


def u250(folder, **settings):
    """A card that only rt-engine drives."""
    card = Card(folder, **settings)
    write_firmware(folder, b"DPUCADF8H")
    card.env |= {"XLNX_VART_FIRMWARE": str(folder), "LD_LIBRARY_PATH": str(FAKES / "dpu" / "u250")}
    return card


def test_cores_that_cannot_be_pinned_are_one_device_with_a_worker_each(tmp_path):
    card = u250(tmp_path, cards=2)
    [dpu] = dpus(card.env)
    assert (dpu["name"], dpu["simulated"]) == ("DPU", True) and "cannot be named" in dpu["description"]
    [device] = json_lines("inspect", "-m", xmodel("u250"), env=card.env)[0]["devices"]
    assert (device["workers"], device["batch"]) == (4, 4) and "every tensor is copied" in device["notes"]
    assert {line["copied_bytes"] for line in card.run_exactly(xmodel("u250"), "-d", "MULTI:DPU")} == {2 * SIZE}
    assert "only DPU" in refusal("bench", "-m", xmodel("u250"), "-d", "DPU.1", env=card.env)
    assert "but this is a DPUCADF8H" in refusal("bench", "-m", TINY, "-d", "DPU", env=card.env)
    assert "needs Xilinx's rt-engine" in dpus(card.env | {"LD_LIBRARY_PATH": ""})[0]["reason"]


@pytest.mark.parametrize("devices,flags", [("DPU.0", []), ("MULTI:DPU,RTEN", ["--policy", "round-robin"])])
def test_a_frame_is_quantised_straight_into_the_cards_memory(tmp_path, devices, flags):
    nodes = [helper.make_node("Add", ["x", "bias"], ["sum"]), helper.make_node("Clip", ["sum", "zero", "top"], ["y"])]
    weights = {
        "bias": np.float32(bias(SHAPE).transpose(0, 3, 1, 2) / 16),
        "zero": np.float32(0),
        "top": np.float32(127 / 32),
    }
    net = save_model(tmp_path / "net.onnx", nodes, *([tensor(name, "f4", (1, 3, 4, 6))] for name in "xy"), weights)
    frames = np.random.default_rng(3).integers(0, 256, (20, *SHAPE[1:]), np.uint8)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{index:02}.png")
    files = ["-m", net, "-m", f"DPU={TINY}", "-i", tmp_path, "-o", tmp_path / "out", "--preprocess", "unit"]
    lines = json_lines("run", *files, "-d", devices, "--strict", *flags, *IN_PROCESS, env=Card(tmp_path).env)
    assert any(line["device"] == "DPU.0" for line in lines)
    for line, frame in zip(lines, frames, strict=True):
        steps = frame / 255 * 16 if line["device"] == "RTEN" else np.round(frame / 255 * 16)
        got = np.load(line["output"])["y"]
        got = got if devices == "DPU.0" else got.transpose(0, 2, 3, 1)
        np.testing.assert_allclose(got, np.clip((steps + bias(SHAPE)) / 16, 0, 127 / 32), atol=1e-6)
        # Only the output is converted.
        assert line["copied_bytes"] == (0 if line["device"] == "RTEN" else SIZE)

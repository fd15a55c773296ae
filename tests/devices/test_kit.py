"""Devices that are written in Python."""

import logging
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import infermux
from tests.helpers import command
from tests.helpers.paths import BUILD, ROOT

X = np.arange(8, dtype=np.float32).reshape(1, 8)


def listed(**options):
    return {device.name: device for device in infermux.Core(**options).devices()}


def test_it_runs_in_a_child_on_the_lent_buffer_with_open_shapes_and_each_kind_of_error(write_plugin, negate, caplog):
    path = write_plugin(
        """
        print("chatter", sys.stdin.read())
        if x.shape[0] == 2:
            raise {1: infermux.BadRequestError, 2: infermux.UnsupportedError, 3: KeyError}[int(x[0, 0])]("no")
        return [np.full(x.shape, os.getpid() + x.flags.writeable + x.flags.owndata, np.float64)]
        """,
        top="import sys; sys.stdin.read()",
        shape="[None, 8]",
    )
    with caplog.at_level(logging.WARNING), infermux.compile_model(negate, "MINE", plugin_paths=[path]) as model:
        # The first answer of an open shape finds no room waiting, and is copied twice.
        model(np.ones((3, 8), np.float32))
        request = model.request()
        request.input("x", (3, 8))[:] = 1
        result = request.start().wait()
        child = int(result["y"][0, 0])
        assert (result.device, result["y"].shape, result.copied_bytes) == ("MINE.0", (3, 8), result["y"].nbytes)
        assert child != os.getpid() and os.path.samefile(f"/proc/{child}/exe", sys.executable)
        errors = [infermux.BadRequestError, infermux.UnsupportedError, infermux.TransientError]
        for code, error in enumerate(errors, 1):
            with pytest.raises(error, match=r"KeyError in .*mine.py, line 20" if code == 3 else "no"):
                model(np.full((2, 8), code, np.float32))
        assert model(X)["y"][0, 0] == child
    assert caplog.text.count("Traceback") == 1 and "chatter" not in caplog.text
    assert not os.path.exists(f"/proc/{child}")


def test_a_mistake_in_an_answer_is_named_with_its_file_and_line(write_plugin, negate):
    path = write_plugin("return [[x[:, :4]], x, [x, x], [x.astype(int)], [None]][int(x[0, 0])]")
    mistakes = [
        r"'y' with the shape \[1, 4\], but the model declares \[1, 8\]",
        "ndarray, but must",
        "2 outputs",
        "'y' as int64",
    ]
    with infermux.compile_model(negate, "MINE", plugin_paths=[path]) as model:
        for code, mistake in enumerate(mistakes):
            with pytest.raises(infermux.Error, match=f"mine.py, line 17: run returned {mistake}"):
                model(X + code)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": "[-1, 8]"}, r"mine.py, line 15: 'x' cannot have the shape \[-1, 8\]"),
        ({"top": "import absent_sdk.runtime"}, "cannot import absent_sdk: pip install absent_sdk"),
        ({"top": "def"}, "mine.py, line 5: invalid syntax"),
        ({"top": "infermux.Core(plugin_paths=[__file__]).compile_model(__file__, 'MINE')"}, "uses its own device"),
        ({"top": "os.abort()"}, "crashed while looking for devices"),
    ],
)
def test_a_plugin_that_cannot_start_says_why_and_costs_only_itself(write_plugin, negate, changes, message, caplog):
    with infermux.compile_model(negate, "MULTI:MINE,RTEN", plugin_paths=[write_plugin(**changes)]) as model:
        model.wait_for_devices()
        assert model(X).device == "RTEN"
    assert re.search(message, caplog.text)


def test_an_sdk_is_imported_only_for_its_name_or_its_format_and_other_scripts_never(write_plugin, negate, tmp_path):
    (tmp_path / "some_sdk.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    (tmp_path / "app.py").write_text(
        f"import infermux\nclass PluginManager: pass\nopen({str(tmp_path / 'ran')!r}, 'w')"
    )
    write_plugin(top="import some_sdk")
    core = infermux.Core(plugin_paths=[tmp_path])
    assert "MINE" in core.available_devices
    for devices in ["MULTI", "MULTI:CPU,GPU"]:
        core.compile_model(negate, devices).close()
    assert not (tmp_path / "imported").exists()
    (tmp_path / "model.mine").write_text("weights")
    with core.compile_model(tmp_path / "model.mine") as model:
        assert model(X).device == "MINE.0"
    assert (tmp_path / "imported").exists() and not (tmp_path / "ran").exists()


def test_an_entry_point_is_found_but_not_in_the_current_folder(write_plugin, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("from .device import Mine")
    write_plugin(top="import absent_sdk", name="mine/device.py")
    monkeypatch.setenv("PYTHONPATH", ":")
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[infermux.plugins]\nanything = mine:Mine\n")
    (tmp_path / "json.py").write_text("raise SystemExit('the current folder was searched')")
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as inside:
        inside.chdir(tmp_path)
        devices = listed()
    assert "MINE" not in devices and devices["LITERT"].available
    (tmp_path / "json.py").unlink()
    mine = listed()["MINE"]
    assert not mine.available and mine.description.endswith("pip install absent_sdk")


def test_more_workers_than_it_declares_never_run_its_function_at_once(write_plugin, negate):
    path = write_plugin("np.negative(x, out=own)\ntime.sleep(0.001)\nreturn [own]", top="own = np.zeros((1, 8), 'f')")
    with infermux.compile_model(negate, "MULTI:MINE(4)", plugin_paths=[path]) as model:
        assert [result["y"][0, 0] for result in model.map(X + tag for tag in range(60))] == [-tag for tag in range(60)]


@pytest.mark.parametrize("fault", ["raise infermux.LostError('unplugged')", "time.sleep(1000)"])
def test_a_device_that_is_lost_or_hangs_comes_back_in_a_new_process(write_plugin, negate, tmp_path, fault):
    (marker := tmp_path / "marker").touch()
    path = write_plugin(
        f"""
        if x[0, 0] == 1 and os.path.exists({str(marker)!r}):
            os.unlink({str(marker)!r})
            {fault}
        return [0 * x + os.getpid()]
        """
    )
    with infermux.compile_model(negate, "MINE", {"MINE": {"timeout_ms": 1500}}, plugin_paths=[path]) as model:
        before, after = (model(X + tag)["y"][0, 0] for tag in (0, 1))
    assert before != after


def test_no_tagged_request_is_wrong_or_lost_though_children_are_killed(write_plugin, negate, tmp_path):
    """`make devices-soak` makes it 100 kills and 100,000 requests. A child that serves leaves its id in a folder."""
    kills, requests = int(os.environ.get("KILLS", 3)), int(os.environ.get("KILLED_REQUESTS", 1000))
    (children := tmp_path / "children").mkdir()
    body = f"runs.append(0)\nif len(runs) == 20:\n    open(f'{children}/{{os.getpid()}}', 'w').close()\nreturn [-x]"
    path, killed = write_plugin(body, top="runs = []", count=2), []

    def tags():
        tag, give_up = 0, time.monotonic() + 60 + 10 * kills
        while (tag < requests or len(killed) < kills) and time.monotonic() < give_up:
            if tag % 50 == 0 and len(killed) < kills and (child := next(children.iterdir(), None)):
                child.unlink()
                killed.append(os.kill(int(child.name), signal.SIGKILL))
            yield X + tag % (1 << 20)
            tag += 1

    with infermux.compile_model(negate, "MULTI:MINE", plugin_paths=[path], policy="round-robin", strict=True) as model:
        wrong = [tag for tag, result in enumerate(model.map(tags())) if (result[0] != -(X + tag % (1 << 20))).any()]
        stats = model.stats()
    print(f"{stats.completed} requests, {len(killed)} kills, {len(wrong)} wrong, {stats.failed} failed")
    assert (wrong, len(killed), stats.failed) == ([], kills, 0) and stats.completed >= requests


def test_conform_finds_a_plugin_that_answers_from_an_earlier_request(write_plugin, negate, with_python):
    path = write_plugin("seen.append(x.copy())\nreturn [seen[-2] if len(seen) > 4 else x]", top="seen = []")
    (report,) = command.json_lines("conform", path, "-m", negate, "--rule", "reuse", env=with_python, status=1)
    assert [rule["rule"] for rule in report["rules"] if rule["result"] == "failed"] == ["reuse"]


def test_the_command_says_what_it_lacks(write_plugin, negate, array):
    env = {"INFERMUX_PLUGIN_PATH": str(write_plugin()), "INFERMUX_PYTHON": "/no/python"}
    assert "cannot run /no/python" in command.refusal("run", "-m", negate, "-d", "MINE", "-i", array, env=env)


def test_the_guide_works_as_it_is_written(tmp_path, with_python):
    guide = (ROOT / "docs/reference/plugins.md").read_text().split("## In Python\n")[1].split("\n## ")[0]
    blocks = dict(reversed(re.findall(r"^```(python|sh)\n(.*?)^```", guide, re.M | re.S)))
    (tmp_path / "mine.py").write_text(blocks["python"])
    script = blocks["sh"].replace("-t 1", "-t 0.1")
    env = os.environ | with_python | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-euc", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and " 0 failed, " in result.stdout, result.stdout + result.stderr

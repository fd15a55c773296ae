"""The environments in which the command finds the engines that come from pip."""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers.command import command, json_lines
from tests.helpers.paths import ROOT

FOLDER = ROOT / "target/engines"
LAVAPIPE = ROOT / "target/lavapipe"
OPENVINO_PROVIDER = FOLDER / "onnxruntime_ep_openvino/libonnxruntime_providers_openvino_plugin.so"
# With no Vulkan driver, whatever the machine has.
ENGINES = {"INFERMUX_ENGINE_PATH": str(FOLDER), "VK_DRIVER_FILES": "/none.json", "VK_ICD_FILENAMES": "/none.json"}


def devices(env, *options):
    return {device["name"]: device for device in json_lines("devices", *options, env=env)[0]["devices"]}


def lacking(reason):
    assert not os.environ.get("CI"), reason
    pytest.skip(reason)


def lavapipe():
    manifest = next(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json"), None)
    if not manifest:
        lacking("Vulkan was NOT tested on lavapipe: run `make lavapipe`")
    drivers = {"VK_DRIVER_FILES": str(manifest), "LD_LIBRARY_PATH": str(LAVAPIPE / "lib")}
    return ENGINES | drivers | {"INFERMUX_SOFTWARE_GPU": "1"}


@functools.cache
def vulkan():
    """Lavapipe, or else the machine's own GPU."""
    if os.environ.get("CI") or (LAVAPIPE / ".installed").exists():
        return lavapipe()
    env = {"INFERMUX_ENGINE_PATH": str(FOLDER)}
    if absent := devices(env).get("VULKAN"):
        lacking(f"Vulkan was NOT tested (`make lavapipe` fetches a driver): {absent['reason']}")
    return env


def environment_for(device):
    return vulkan() if "VULKAN" in device else ENGINES


def on_intel(*arguments):
    """The JSON lines of the command with OpenVINO's provider, which offers nothing on another maker's processor."""
    if not OPENVINO_PROVIDER.exists():
        pytest.skip("onnxruntime-ep-openvino is made only for x86-64")
    emulator = [] if "GenuineIntel" in Path("/proc/cpuinfo").read_text() else ["qemu-x86_64", "-cpu", "Haswell"]
    env = os.environ | {"INFERMUX_ORT_PROVIDERS": str(OPENVINO_PROVIDER)}
    try:
        done = subprocess.run(emulator + command(*arguments, "--json"), env=env, capture_output=True, text=True)
    except FileNotFoundError:
        lacking("OpenVINO's provider was NOT tested: it needs an Intel processor, or qemu-user")
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

"""Runs the command on the stand-ins for NVIDIA's libraries, which `make fakes` builds."""

import json

import numpy as np

from tests.helpers.command import infermux
from tests.helpers.paths import ROOT
from tests.helpers.reference import reference

BUILT = ROOT / "target" / "fakes" / "nvidia"
JETSON = "MULTI:GPU,DLA0,DLA1"
SHARED_OUT = ["--strict", "--policy", "round-robin"]
CALIBRATION = "TRT-100300-{}\nx: 3c010a14\n"


class Machine:
    def __init__(self, folder, tensorrt=10):
        assert (BUILT / f"plugin-{tensorrt}").exists(), "the stand-ins are missing: run `make fakes PROFILE=dev`"
        self.folder, self.log, self.cache = folder, folder / "log", folder / "cache" / "infermux" / "tensorrt"
        self.libraries = BUILT / f"tensorrt-{tensorrt}"
        self.env = {
            "LD_LIBRARY_PATH": f"{BUILT / 'cuda'}:{self.libraries}",
            "INFERMUX_PLUGIN_PATH": str(BUILT / f"plugin-{tensorrt}"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "STAND_IN_LOG": str(self.log),
            "STAND_IN_MACHINE": "jetson",
        }

    def set(self, **settings):
        self.env |= {f"STAND_IN_{key.upper()}": str(value) for key, value in settings.items()}

    def command(self, *arguments, status=0):
        self.log.write_text("")
        result = infermux(*arguments, status=status, env=self.env)
        assert "violation" not in result.stderr, result.stderr
        self.stderr = result.stderr
        return result.stdout

    def calls(self, start):
        """What the stand-ins were asked during the last command."""
        return sorted(line for line in self.log.read_text().splitlines() if line.startswith(start))

    def devices(self):
        return {device["name"]: device for device in json.loads(self.command("devices", "--json"))["devices"]}

    def notes(self, model, device, *arguments):
        return json.loads(self.command("inspect", "-m", model, "-d", device, "--json", *arguments))["devices"][0][
            "notes"
        ]

    def refusal(self, model, device, *arguments):
        self.command("inspect", "-m", model, "-d", device, *arguments, status=2)
        return self.stderr

    def run(self, model, devices, feeds, *arguments, like=None, status=0):
        """Checks each answer against ONNX Runtime's, for the model or for one `like` it."""
        paths = [self.folder / f"feed{index}.npz" for index in range(len(feeds))]
        for path, feed in zip(paths, feeds, strict=True):
            np.savez(path, **feed)
        out = self.folder / "out"
        lines = self.command(
            "run", "-m", model, "-d", devices, "-i", *paths, "-o", out, "--json", *arguments, status=status
        )
        results = [json.loads(line) for line in lines.splitlines()]
        for path, feed, result in zip(paths, feeds, results, strict=True):
            for name, expected in ({} if "error" in result else reference(like or model, feed)).items():
                np.testing.assert_allclose(np.load(out / path.name)[name], expected, rtol=1e-5, atol=1e-6, strict=True)
        return results

    def engine(self, model, device, *arguments):
        """A bare engine, as trtexec saves one."""
        self.notes(model, device, "--cache_dir", self.folder / device, *arguments)
        (entry,) = (self.folder / device).glob("*/*.engine")
        saved, path = entry.read_bytes(), self.folder / f"{device}.engine"
        path.write_bytes(saved[4 + int.from_bytes(saved[:4], "little") :])
        return path


def settings(device, **values):
    return [part for key, value in values.items() for part in ("--set", f"{device}:{key}={value}")]


def patient(*families):
    """No request goes to a second device just because this machine is busy."""
    return [part for family in families for part in settings(family, hang_ms=0)]


def feeds(count, shape=(1, 8)):
    return [{"x": np.random.default_rng(seed).standard_normal(shape, np.float32)} for seed in range(count)]

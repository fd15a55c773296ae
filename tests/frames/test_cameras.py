"""The sample, with a real detector, on videos that pan over the demo's photos."""

import os
import re
import subprocess
import sys

import av
import numpy as np
from PIL import Image

from tests.helpers.paths import MODELS, PHOTOS, ROOT

FRAMES = 40


def film(photo, path):
    pixels = np.asarray(Image.open(PHOTOS / photo).convert("RGB"))
    with av.open(path, "w") as file:
        stream = file.add_stream("mpeg4", 20, width=(pixels.shape[1] - FRAMES) // 2 * 2, height=len(pixels) // 2 * 2)
        stream.bit_rate = 4_000_000
        for left in range(FRAMES):
            frame = np.ascontiguousarray(pixels[: stream.height, left : left + stream.width])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def test_each_stream_is_watched_and_its_boxes_are_drawn(tmp_path):
    videos = [film(f"{name}.png", tmp_path / f"{name}.mp4") for name in ("chelsea", "coffee")]
    command = [sys.executable, ROOT / "samples/python/cameras.py", "ORT", MODELS, tmp_path / "seen.png", *videos]
    env = os.environ | {"PYTHONPATH": str(ROOT / "frontends/python")}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=200)
    assert done.returncode == 0, done.stderr
    cat, coffee = sorted(done.stdout.splitlines())
    assert re.search(r"'cat \([\w ]*(cat|tabby)\)'", cat) and "'cup (espresso)'" in coffee, done.stdout
    for line in (cat, coffee):
        assert sum(map(int, re.search(r"(\d+) answered, (\d+) dropped, median \d+ ms", line).groups())) == FRAMES
    is_yellow = (np.abs(np.asarray(Image.open(tmp_path / "seen.png"), int) - [255, 255, 0]) < 30).all(axis=2)
    assert is_yellow[:300].sum() > 500 and is_yellow[-300:].sum() > 500

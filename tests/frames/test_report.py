"""The HTML report, as Chromium lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

from tests.helpers.command import infermux
from tests.helpers.engines import lacking
from tests.helpers.models import one_node

NAME = "<img src=x onerror=document.title=1>\"'&amp;"
MACHINE = """
device = [{ name = "GPU.0", service_ms = 2 }, { name = "DLA.0", service_ms = 4 }, { name = "DLA.1", service_ms = 400 }]
event = [{ device = "GPU.0", kind = "lost", at_s = 3.0, until_s = 3.7 }]
"""
WORKLOAD = f"""
[[model]]
path = "cameras.onnx"
name = {json.dumps(NAME)}
devices = "MULTI:GPU,DLA1"
rate = 100
[[model]]
path = "rows.onnx"
devices = "DLA0"
batching = true
nireq = 16
data_shape = "[1,8]"
"""
# Added to a copy of the page, which has no script of its own.
MEASURE = """<script>
const all = (root, selector) => [...root.querySelectorAll(selector)];
const within = (part, whole) => ["left", "right"].map(edge =>
    (part.getBoundingClientRect()[edge] - whole.getBoundingClientRect().left) / whole.offsetWidth);
const track = track => ({
    bars: all(track, "i").map(bar => [...within(bar, track), bar.offsetHeight]),
    marks: all(track, "u").map(mark => [mark.className, ...within(mark, track)]),
});
const section = section => ({
    name: section.querySelector("h2").innerText,
    text: section.innerText,
    tracks: all(section, ".time .track").map(track),
    ticks: all(section, ".latency .axis span").map(tick => [parseFloat(tick.textContent), parseFloat(tick.style.left)]),
});
document.body.textContent = JSON.stringify({
    sections: all(document, "section").map(section),
    footer: document.querySelector("footer").innerText,
    title: document.title,
    foreign: all(document, "img, link, iframe, script").length - 1 + performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
});
</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    one_node(folder / "cameras.onnx")
    one_node(folder / "rows.onnx", shape=["n", 8])
    (folder / "machine.toml").write_text(MACHINE)
    (folder / "work.toml").write_text(WORKLOAD)
    flags = ["--simulate", "machine.toml", "-t", "4", "--report", "<b>report.html"]
    infermux("bench", "--workload", "work.toml", *flags, cwd=folder)
    (folder / "measured.html").write_text((folder / "<b>report.html").read_text() + MEASURE)
    return folder / "measured.html"


def laid_out(page, width):
    browser = shutil.which("chromium") or lacking("the report was NOT tested in a browser: install chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={page.parent}/browser", f"--window-size={width},900"]
    done = subprocess.run(
        [browser, *flags, *offline, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=90
    )
    return json.loads(html.unescape(re.search(r"<body>(\{.*\})", done.stdout, re.DOTALL)[1]))


@pytest.mark.parametrize("width", [1200, 500])
def test_it_shows_what_happened_and_when(report, width):
    page = laid_out(report, width)
    cameras, rows = page["sections"]
    assert (cameras["name"], rows["name"], page["title"]) == (NAME, "rows", "infermux bench: work.toml")
    assert (page["foreign"], page["overflow"]) == (0, 0)

    gpu, dla = cameras["tracks"]
    ((_, left, right),) = [mark for mark in gpu["marks"] if mark[0] == "outage"]
    during = [height for start, end, height in gpu["bars"] if left < start and end < right]
    assert during and not any(during) and sum(height > 5 for *_, height in gpu["bars"]) > 3
    assert any(kind == "idle" and start < left for kind, start, _ in dla["marks"])
    assert re.search(r"GPU\.0 \(simulated\) was out from [\d.]+ s to [\d.]+ s: .+", cameras["text"])

    places = dict(map(tuple, cameras["ticks"]))
    assert places[100] - places[10] == pytest.approx(places[1000] - places[100], abs=0.01)
    assert "Each request ran alone" in cameras["text"] and re.search(
        r"DLA\.0 \(simulated\), batches of [2-9]", rows["text"]
    )
    for words in ("infermux bench --workload work.toml", "'<b>report.html'", "0.1.0", "DLA.1 (simulated)"):
        assert words in page["footer"]

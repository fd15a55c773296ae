"""Image files of many kinds give the pixels that Pillow gives, or are refused by name."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tests.helpers.command import json_lines
from tests.helpers.models import one_node

DOWN, ACROSS = np.mgrid[:45, :70]
PIXELS = np.stack([40 + 2 * ACROSS, 220 - 3 * DOWN, 60 + ACROSS + DOWN], -1).astype(np.uint8)
WITH_ALPHA = np.dstack([PIXELS, 30 + 3 * ACROSS]).astype(np.uint8)


def saved(format, mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def tiff(values, more):
    """One uncompressed strip."""
    (height, width, channels), data = values.shape, values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 262: 2, 273: 8, 277: channels, 279: len(data)} | more
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def exif(order="<", kind=4):
    """It says to turn the picture a quarter."""
    magic, value = b"II" if order == "<" else b"MM", {3: "Hxx", 4: "I", 9: "i"}[kind]
    return b"Exif\0\0" + magic + struct.pack(f"{order}HIHHHI{value}I", 42, 8, 1, 0x112, kind, 1, 6, 0)


def png_with(kind, data, at):
    png, chunk = saved("PNG"), struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    return png[:at] + chunk + png[at:]


def upright(contents):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB"))


def read(folder, files):
    """The pixels of each, or the reason for its refusal."""
    (folder / "in").mkdir()
    for name, contents in files.items():
        (folder / "in" / f"{name}.png").write_bytes(contents)
    model = one_node(folder / "m.onnx", dtype="u1", shape=["h", "w", 3])
    lines = json_lines("run", "-m", model, "-i", folder / "in", "-o", folder / "out", status=None)
    return {Path(line["input"]).stem: line.get("error") or np.load(line["output"])["y"] for line in lines}


def test_odd_files_give_their_pixels(tmp_path):
    magick = b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n32\n" + exif().hex().encode())
    files = {
        f"{format} {kind} {order == '<'}": saved(format, exif=exif(order, kind))
        for format in ("JPEG", "PNG", "WEBP")
        for order, kind in [("<", 3), ("<", 4), (">", 4), (">", 9)]
    } | {
        "exif after the pixels": png_with(b"eXIf", exif()[6:], -12),
        "exif as text": png_with(b"zTXt", magick, 33),
        "xmp": saved("JPEG", xmp=b'<x tiff:Orientation="8"/>'),
        "turned tiff": saved("TIFF", tiffinfo={274: 3}),
        "fax": saved("TIFF", "1", compression="group4"),
        "predictor": saved("TIFF", compression="tiff_lzw", tiffinfo={317: 2}),
        "cmyk": saved("JPEG", "CMYK"),
        "progressive": saved("JPEG", progressive=True),
    }
    wanted = {name: upright(contents) for name, contents in files.items()} | {"floats": PIXELS}
    files["floats"] = tiff(PIXELS / np.float32(255), {339: 3})
    for restarts in (0, 3):
        jpeg = saved("JPEG", restart_marker_blocks=restarts)
        for number, trailer in enumerate([b"", b"text" * 50, bytes(500), jpeg[:300]]):
            name = f"no end {restarts} {number}"
            files[name], wanted[name] = jpeg[:-2] + trailer, upright(jpeg)
    got = read(tmp_path, files)
    for name, pixels in wanted.items():
        assert not isinstance(got[name], str), got[name]
        np.testing.assert_allclose(got[name].astype(int), pixels, atol=4, err_msg=name)


def test_files_that_would_be_read_wrongly_are_refused_by_name(tmp_path):
    jpeg, progressive = saved("JPEG", quality=95), saved("JPEG", progressive=True)
    cases = [
        (jpeg[:100], "not a whole JPEG"),
        (jpeg[:-12], "not a whole JPEG"),
        (jpeg[:-200] + jpeg[-2:], "not a whole JPEG"),
        (jpeg[:-200] + bytes(50_000), "not a whole JPEG"),
        (progressive[: progressive.rindex(b"\xff\xda")], "not a whole JPEG"),
        (saved("TIFF", "1", compression="group4", tiffinfo={266: 2}), "FillOrder"),
        (tiff(PIXELS.astype("f4"), {339: 3}), "from 0 to 1"),
        (tiff(PIXELS / np.float32(-255), {339: 3}), "from 0 to 1"),
        (tiff(PIXELS / np.float32(1e7), {339: 3}), "from 0 to 1"),
        (tiff(PIXELS.astype("u4") << 22, {}), "32-bit integers"),
        (tiff(WITH_ALPHA, {338: 1}), "premultiplied"),
        (tiff(WITH_ALPHA, {262: 5, 332: 2}), "inks"),
        (tiff(PIXELS, {317: 2}), "predictor"),
        (saved("TIFF", "RGBX", compression="tiff_lzw", tiffinfo={317: 2}), "predictor"),
        (tiff(PIXELS, {279: 0}), "empty strips"),
    ]
    got = read(tmp_path, {str(number): contents for number, (contents, _) in enumerate(cases)})
    for number, (_, words) in enumerate(cases):
        assert words in str(got[str(number)]), number

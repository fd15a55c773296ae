"""Inputs that take frames, against Pillow, NumPy and OpenCV."""

import asyncio
import json
import pickle
import subprocess

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import infermux
from infermux import Preprocess
from tests.helpers.models import one_node
from tests.helpers.paths import BUILD, PHOTOS

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@pytest.fixture
def through(tmp_path):
    """Compiles a model that gives its input back."""

    def compile(how, shape=(1, 48, 64, 3), dtype="f4", devices="ORT(1)", **options):
        path = one_node(tmp_path / "same.onnx", dtype=dtype, shape=shape)
        return infermux.compile_model(path, devices, preprocess={"x": how}, **options)

    return compile


def pillow(frame, width, height):
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR))


def opencv(frame, width, height):
    return cv2.resize(frame, (width, height))


def levels_by(resize, preset, frame, width=64, height=48):
    sides = np.array(frame.shape[1::-1])
    if preset == "imagenet":
        wide, high = (sides * max((width, height) / sides) * 256 / 224 + 1e-6).astype(int)
        left, top = round((wide - width) / 2), round((high - height) / 2)
        return resize(frame, wide, high)[top : top + height, left : left + width]
    if preset == "letterbox":
        wide, high = (sides * min((width, height) / sides)).round().astype(int).clip(1)
        left, top, boxed = (width - wide) // 2, (height - high) // 2, np.full((height, width, 3), 114)
        boxed[top : top + high, left : left + wide] = resize(frame, wide, high)
        return boxed
    return resize(frame, width, height)


@pytest.mark.parametrize("filter,resize", [("antialias", pillow), ("linear", opencv)])
@pytest.mark.parametrize("preset", ["imagenet", "letterbox", "unit", "raw"])
def test_each_preset_is_within_a_level_of_its_peer(through, preset, filter, resize):
    model, random = through(f"{preset},filter={filter}"), np.random.default_rng(1)
    sizes = [
        (1, 1),
        (1, 300),
        (300, 1),
        (48, 64),
        (96, 128),
        (144, 192),
        (1080, 1920),
        (41, 128),
        *random.integers(2, 400, (25, 2)),
    ]
    for frame in [np.asarray(Image.open(PHOTOS / "coffee.png")), *(noise(*size, 3) for size in sizes)]:
        result = model(frame)
        levels = {"imagenet": (result[0] * STD + MEAN) * 255, "raw": result[0]}.get(preset, result[0] * 255)
        difference = np.abs(levels[0] - levels_by(resize, preset, frame))
        assert difference.max() < 1.01 and difference.mean() < 0.5 and result.copied_bytes == 0, frame.shape


def test_any_view_gives_what_its_copy_gives(through):
    big = noise(120, 160, 4)
    rgb = np.ascontiguousarray(big[..., :3])
    views = [rgb[10:77, 33:140], rgb[::-1], rgb[:, ::-1], rgb[..., ::-1], rgb[::2, ::3], big[..., :3], big[..., :0:-1]]
    views += [np.asfortranarray(rgb), rgb.swapaxes(0, 1), np.broadcast_to(rgb[:1, :1], (9, 9, 3)), rgb[-1:, -1:]]
    model, backwards = through("imagenet"), through(Preprocess("imagenet", color="bgr"))
    gray = through(Preprocess("imagenet", color="gray"))
    for view in views:
        np.testing.assert_array_equal(model(view)[0], model(view.copy())[0])
        np.testing.assert_array_equal(backwards(view)[0], model(view[..., ::-1].copy())[0])
        np.testing.assert_array_equal(gray(view[..., 1])[0], model(view[..., [1, 1, 1]].copy())[0])


@pytest.mark.parametrize("preset", ["raw", "letterbox", "imagenet"])
def test_nv12_is_converted_as_opencv_does(through, preset):
    plain = {"scale": 1, "mean": 0, "std": 1}
    model, peer = (through(Preprocess(preset, color=color, **plain)) for color in ("nv12", "rgb"))
    for height, width in [(48, 64), (2, 2), (362, 1000)]:
        frame = noise(height * 3 // 2, width + 10)[:, 4:-6]
        wanted, planes = peer(cv2.cvtColor(frame.copy(), cv2.COLOR_YUV2RGB_NV12))[0], np.split(frame, [height])
        for given in (frame, np.asfortranarray(frame), planes, (planes[0], planes[1].reshape(height // 2, -1, 2))):
            difference = np.abs(model(given)[0] - wanted)
            assert difference.max() <= 1 and difference.mean() < 0.05


@pytest.mark.parametrize("height,width", [(2, 2), (6, 10), (48, 64)])
def test_i420_is_converted_as_opencv_does(through, height, width):
    model, frame = through(Preprocess(color="i420"), (1, "h", "w", 3), "u1"), noise(height * 3 // 2, width)
    planes = [frame[:height], *frame[height:].reshape(2, height // 2, width // 2)]
    for given in (frame, np.asfortranarray(frame), planes, [np.asfortranarray(plane) for plane in planes]):
        assert np.abs(model(given)[0][0] - cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_I420).astype(int)).max() <= 1


@pytest.mark.parametrize("color,format", [("nv12", "nv12"), ("i420", "yuv420p")])
@pytest.mark.parametrize(
    "size,said,standard,range",
    [
        ((576, 720), {}, "ITU601", "MPEG"),
        ((720, 1280), {}, "ITU709", "MPEG"),
        ((1280, 720), {}, "ITU709", "MPEG"),
        ((720, 1280), {"matrix": "bt601", "full_range": True}, "ITU601", "JPEG"),
        ((64, 128), {"matrix": "bt709", "full_range": True}, "ITU709", "JPEG"),
    ],
)
def test_a_video_gets_its_colours_back_from_ffmpeg(through, color, format, size, said, standard, range):
    rgb = noise(4, 8, 3).repeat(size[0] // 4, axis=0).repeat(size[1] // 8, axis=1)
    video = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format=format, dst_colorspace=standard, dst_color_range=range
    )
    found = through(Preprocess(color=color, **said), (1, "h", "w", 3), "u1")(video.to_ndarray())[0][0]
    middles = np.s_[size[0] // 8 :: size[0] // 4, size[1] // 16 :: size[1] // 8]
    assert np.abs(found[middles] - rgb[middles].astype(int)).max() <= 3


@pytest.mark.parametrize("color", ["rgb", "bgr", "gray", "nv12", "i420"])
def test_a_model_gets_bgr_from_any_format(through, color):
    frame = noise(90, 80, 3) if color in ("rgb", "bgr") else noise(90, 80)
    for shape, axis in [((1, 48, 64, 3), 3), ((1, 3, 48, 64), 1), ((1, 1, 48, 64), 1)]:
        rgb, bgr = (through(Preprocess("imagenet", color=color, order=it), shape)(frame)[0] for it in ("rgb", "bgr"))
        np.testing.assert_array_equal(bgr, np.flip(rgb, axis))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4"])
def test_it_has_the_inputs_own_type_and_layout(through, dtype):
    frame = noise(5, 7, 3)
    luma = np.round(frame @ [0.299, 0.587, 0.114])
    for shape, wanted in [((1, 3, 5, 7), frame.transpose(2, 0, 1)), ((5, 7, 3), frame), ((1, 1, 5, 7), luma)]:
        np.testing.assert_array_equal(
            through("raw", shape, dtype)(frame)[0], wanted.reshape(shape).astype(dtype), strict=True
        )


def test_an_open_size_follows_the_frame_unless_it_is_given(through):
    shape, frame = ("n", 3, "h", "w"), noise(10, 20, 3)
    assert through("unit", shape)(frame)[0].shape == (1, 3, 10, 20)
    assert through("imagenet", shape)(frame)[0].shape == (1, 3, 224, 224)
    how = Preprocess(resize="crop", size=(10, 6), scale=2, mean=(1, 2, 3), std=4)
    np.testing.assert_allclose(
        through(how, shape)(frame)[0][0].transpose(1, 2, 0), (frame[:, 7:13] * 2.0 - [1, 2, 3]) / 4
    )


@pytest.mark.parametrize(
    "sides,frame,size,content",
    [
        (("h", "w"), (70, 150), (96, 160), np.s_[13:83, 5:155]),
        (("h", "w"), (32, 64), (32, 64), np.s_[:, :]),
        ((35, "w"), (70, 150), (35, 96), np.s_[:, 10:85]),
    ],
)
def test_a_letterbox_pads_an_open_side_to_a_detectors_stride(through, sides, frame, size, content):
    result, wanted = through("letterbox", (1, *sides, 3), "u1")(np.zeros((*frame, 3), np.uint8)), np.full(size, 114)
    wanted[content] = 0
    np.testing.assert_array_equal(result[0][0, ..., 0], wanted)
    assert result.placement.input == size[::-1]


@pytest.mark.parametrize(
    "shape,count", [(("batch", 6, 6), 1), (("unk__6", 6, 6), 1), (("N", "h", "w"), 1), (("channels", 6, 6), 3)]
)
def test_a_batch_of_grey_pictures_is_not_taken_for_channels(through, shape, count):
    frame = noise(6, 6)
    np.testing.assert_array_equal(through(Preprocess(color="gray"), shape, "u1")(frame)[0], [frame] * count)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_a_box_is_mapped_back_to_the_frame(through, resize):
    frame = np.zeros((300, 200, 3), np.uint8)
    frame[100:200, 50:125] = 255
    result = pickle.loads(pickle.dumps(through(Preprocess(resize=resize))(frame)))
    rows, columns = np.nonzero(result[0][0, ..., 0] > 0.5)
    found = result.placement.to_frame([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    np.testing.assert_allclose(found, [[50, 100, 125, 200]], atol=0.51 / min(result.placement.scale))
    assert result.placement.to_frame([-1e3, -1e3, 1e3, 1e3]).tolist() == [0, 0, 200, 300]
    with pytest.raises(infermux.BadRequestError, match="4 for boxes"):
        result.placements["x"].to_frame([[10, 10, 20, 20, 0.9, 3]])
    assert (result.placement.frame, result.placement.input) == ((200, 300), (64, 48))


def test_a_buffer_that_held_a_frame_forgets_it(through):
    model = through("raw")
    assert model(noise(9, 9, 3)).placement
    request = model.request()
    request.input()[...] = 3
    with pytest.raises(infermux.BadRequestError, match="lent as an array"):
        request.set_input(0, noise(9, 9, 3))
    result = request.start().wait()
    assert result.placement is None and (result[0] == 3).all()


@pytest.mark.parametrize("batching", [False, True])
def test_every_call_takes_frames_though_a_device_is_lost(through, profile, batching):
    machine = profile({"GPU.0": 0.1, "GPU.1": 8, "GPU.2": 8}, {"GPU.0": "lost"})
    options = {"devices": "MULTI:GPU", "simulate": machine, "batching": batching, "strict": True}
    model, frames = (
        through("letterbox", ("n", 48, 64, 3), **options),
        [noise(720, 700 + n, 3, seed=n) for n in range(8)],
    )
    alone, reused = through("letterbox"), np.empty((720, 800, 3), np.uint8)

    def in_one_buffer():
        for frame in frames:
            reused[:, : frame.shape[1]] = frame
            yield reused[:, : frame.shape[1]]

    async def together():
        return await asyncio.gather(*map(model.infer_async, frames))

    for results in (list(model.map(in_one_buffer())), asyncio.run(together())):
        for frame, result in zip(frames, results, strict=True):
            np.testing.assert_array_equal(result[0], alone(frame)[0])
            assert result.placement.frame == frame.shape[1::-1]
    assert model.stats().retried > 0


@pytest.mark.parametrize(
    "color,frame,words",
    [
        ("rgb", np.zeros((48, 64, 3), "f4"), "uint8, not float32"),
        ("rgb", "cat.png", "not str"),
        ("rgb", noise(8, 8, 4), "3 channels, not [8, 8, 4]"),
        ("bgr", noise(8, 8), "3 channels, not [8, 8]"),
        ("gray", noise(8, 8, 3), "one channel"),
        ("gray", Image.new("P", (8, 8)), "mode P"),
        ("rgb", noise(0, 8, 3), "empty"),
        ("nv12", noise(0, 8), "empty"),
        ("nv12", noise(12, 7), "even"),
        ("nv12", noise(10, 8), "even"),
        ("nv12", (noise(8, 8), noise(3, 8)), "UV of [3, 8]"),
        ("i420", noise(12, 7), "even"),
        ("i420", noise(10, 8), "even"),
        ("i420", (noise(8, 8), noise(4, 4), noise(4, 3)), "V of [4, 3, 1]"),
        ("rgb", np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "128 megapixels"),
    ],
)
def test_a_bad_frame_is_refused_by_name_and_costs_only_itself(through, color, frame, words):
    good = noise(6, 6, 3) if color in ("rgb", "bgr") else noise(6, 6)
    model = through(Preprocess(color=color), max_requests=2)
    *errors, last = model.map([frame] * 3 + [good], return_exceptions=True)
    assert all(isinstance(it, infermux.BadRequestError) and '"x"' in str(it) and words in str(it) for it in errors), (
        errors
    )
    assert last.placement


@pytest.mark.parametrize(
    "how,options,words",
    [
        ("yolo", {}, "no preset"),
        (Preprocess(resize="fit"), {}, "stretch, letterbox or crop"),
        (Preprocess(matrix="bt2020"), {}, "bt601 or bt709"),
        (Preprocess(size=32), {}, "cannot be 32 high"),
        (Preprocess(mean=(1, 2)), {}, "one number, or three"),
        (Preprocess(mean=(124, 116, 104)), {}, "scale=1"),
        (Preprocess(std=58), {}, "scale=1"),
        (Preprocess(std=0), {}, "must not be 0"),
        ("imagenet", {"dtype": "u1"}, "0 to 255"),
        ("unit", {"shape": (1, 8)}, "not the shape"),
        ("unit", {"shape": ("x", "y", "z")}, "a batch or channels"),
        (7, {}, "not 'x' to 7"),
    ],
)
def test_a_bad_recipe_is_refused_when_compiling(through, how, options, words):
    with pytest.raises(infermux.BadConfigError, match=words):
        through(how, **options)


def test_a_session_takes_frames_too(tmp_path):
    path = one_node(tmp_path / "same.onnx", dtype="u1", shape=(2, 2, 3))
    session = infermux.InferenceSession(path, devices="ORT", preprocess=Preprocess(color="bgr"))
    frame = noise(2, 2, 3)
    np.testing.assert_array_equal(session.run(None, {"x": frame})[0], frame[..., ::-1])
    with pytest.raises(infermux.BadConfigError, match='names "image"'):
        infermux.compile_model(path, preprocess={"image": "raw"})


def test_nothing_is_allocated_for_a_frame_once_warm(tmp_path):
    command = [BUILD / "probe", "frames", one_node(tmp_path / "same.onnx", shape=(1, 3, 32, 32)), "ORT(1)", "20"]
    counts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [counts[color]["blocking"] for color in ("bgr", "nv12")] == [0, 0]

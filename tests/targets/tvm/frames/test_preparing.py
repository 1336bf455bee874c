"""The C that prepares frames, under the sanitizers, against Pillow and OpenCV themselves."""

import io
import struct
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from mlflow_export.compiler.program import DRIVER
from mlflow_export.normalization.resizing import Resizing
from mlflow_export.targets.tvm.frames.planes import FORMATS, Frame, Plane, as_frame
from mlflow_export.targets.tvm.toolchain import NATIVE
from tests.targets.tvm.exports import FIXTURES

pytestmark = pytest.mark.slow

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "opencv")
RULES = ("stretch", "shortest", "cover", "fit")
INVALID, TOO_SHORT = 10, 11
SMALL = Resizing(size=(6, 5), filter="bicubic", rule="stretch", target=(6, 5))


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    program = tmp_path_factory.mktemp("frames") / "frames"
    command = ["gcc", "-g", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off", "-pthread"]
    command += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    command += [f"-I{DRIVER}", f"-I{NATIVE / 'frames'}", "-Wl,--wrap=posix_memalign"]
    command += [FIXTURES / "frames.c", NATIVE / "frames/frames.c"]
    command += [DRIVER / "pool.c", DRIVER / "processor.c"]
    subprocess.run([*command, "-lm", "-o", program], check=True)

    def run(requests):
        """For each plan, number of channels and frame: the status, the region and the image."""
        content = b"".join(request(number % 2, *own) for number, own in enumerate(requests))
        said = io.BytesIO(subprocess.check_output([program], input=content, timeout=300))
        for plan, channels, _ in requests:
            status, allocations, *region = struct.unpack("<2i4f", said.read(24))
            assert allocations == 0
            image = np.frombuffer(said.read(np.prod(plan.size) * channels), np.uint8)
            yield status, region, image.reshape(*plan.size, channels)

    return run


def request(is_shared, plan, channels, frame):
    numbers = [is_shared, *plan.size, *plan.target, FILTERS.index(plan.filter)]
    numbers += [RULES.index(plan.rule), plan.cuts_to_even, plan.fill, channels, 3]
    return struct.pack(f"<{len(numbers)}i", *numbers) + frame.packed()


def random_plan(rng):
    size, rule = tuple(rng.integers(1, 40, 2).tolist()), rng.choice(RULES).item()
    target = size if rule == "fit" else tuple((size + rng.integers(0, 6, 2)).tolist())
    filter, even = rng.choice(FILTERS).item(), bool(rng.integers(2))
    return Resizing(size=size, filter=filter, rule=rule, target=target, cuts_to_even=even, fill=114)


def random_frame(rng, plan):
    """Some sides need no resizing, or halving, at which OpenCV changes its method."""
    size = rng.integers(1, rng.choice([4, 40, 150]), 2)
    size = np.where(rng.random(2) < 0.25, np.multiply(plan.target, rng.integers(1, 3)), size)
    image = rng.integers(0, 256, (*size, 3), np.uint8)
    padding, gap = rng.choice([0, 0, 1, 7], 2).tolist()
    return as_frame(image, rng.choice([*FORMATS]), 90 * int(rng.integers(4)), padding, gap)


def by_the_libraries(plan, channels, frame):
    image = Image.fromarray(frame.upright()).convert("L" if channels == 1 else "RGB")
    resized = plan.resized(image.height, image.width)
    if plan.filter == "opencv":
        image = Image.fromarray(cv2.resize(np.asarray(image), resized[::-1]))
    else:
        image = image.resize(resized[::-1], Image.Resampling[plan.filter.upper()])
    canvas = Image.new(image.mode, plan.size[::-1], (plan.fill,) * channels)
    top, left = plan.offsets(resized)
    canvas.paste(image, (-left, -top))
    return np.asarray(canvas).reshape(*plan.size, channels)


def has_ties(plan, frame):
    """Where a centre lies between two pixels, Pillow's nearest is decided by rounding error."""
    source = frame.upright_size
    return plan.filter == "nearest" and any(
        ((2 * np.arange(new) + 1) * old % (2 * new) == 0).any()
        for old, new in zip(source, plan.resized(*source), strict=True)
    )


def test_every_pixel_is_that_of_pillow_or_opencv(prepare):
    rng, requests = np.random.default_rng(0), []
    for _ in range(250):
        plan, channels = random_plan(rng), int(rng.choice([1, 3, 3]))
        requests += [(plan, channels, random_frame(rng, plan)) for _ in range(4)]

    for own, (status, region, image) in zip(requests, prepare(requests), strict=True):
        plan, channels, frame = own
        assert status == 0
        assert np.array_equal(image, frame.prepared(plan, channels)[0]), f"{plan}, {frame}"
        assert has_ties(plan, frame) or np.array_equal(image, by_the_libraries(*own))
        np.testing.assert_allclose(region, plan.region(*frame.upright_size), atol=1e-3)


def test_a_frame_is_turned_clockwise(prepare):
    plan = Resizing(size=(2, 2), filter="bilinear", rule="stretch", target=(2, 2))
    plane = Plane(np.repeat(np.uint8([1, 2, 3, 4]), 4).tobytes(), 8, 4)
    requests = [(plan, 3, Frame("rgba", 2, 2, turn, (plane,))) for turn in (0, 90, 180, 270)]

    got = [image[..., 0].ravel().tolist() for *_, image in prepare(requests)]

    assert got == [[1, 2, 3, 4], [3, 1, 4, 2], [4, 3, 2, 1], [2, 4, 1, 3]]


def test_every_pair_of_chroma_values_has_the_colour_of_full_range_bt_601(prepare):
    plan = Resizing(size=(512, 512), filter="bilinear", rule="stretch", target=(512, 512))
    y = np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)
    u, v = np.indices((256, 256), np.uint8)
    frame = Frame("yuv", 512, 512, 0, tuple(Plane(own.tobytes(), len(own), 1) for own in (y, u, v)))

    ((*_, got),) = prepare([(plan, 3, frame)])

    u, v = (own.repeat(2, 0).repeat(2, 1) - 128.0 for own in (u, v))
    red, blue = y + 2 * (1 - 0.299) * v, y + 2 * (1 - 0.114) * u
    want = np.stack([red, (y - 0.299 * red - 0.114 * blue) / 0.587, blue], 2)
    assert np.abs(got - want.clip(0, 255)).max() < 0.502
    assert np.array_equal(got, frame.upright())


def test_the_longest_and_thinnest_frames_are_prepared(prepare):
    image = np.random.default_rng(0).integers(0, 256, (1, 32768, 3), np.uint8)
    frames = [as_frame(own, "yuv", 90) for own in (image, image.swapaxes(0, 1))]
    plans = [SMALL, SMALL.model_copy(update={"rule": "fit", "filter": "opencv"})]
    requests = [(plan, 3, frame) for plan in plans for frame in frames]

    for own, (status, _, got) in zip(requests, prepare(requests), strict=True):
        assert status == 0
        assert np.array_equal(got, by_the_libraries(*own))


def test_a_frame_that_does_not_fit_its_planes_is_refused_unread(prepare):
    rng, wrong = np.random.default_rng(1), []
    for _ in range(40):
        frame = random_frame(rng, SMALL)
        for n, plane in enumerate(frame.planes):
            changes = [
                ({"data": plane.data[:-1]}, TOO_SHORT),
                ({"data": b""}, TOO_SHORT),
                ({"row_stride": -plane.row_stride}, INVALID),
                ({"row_stride": 0}, INVALID),
                ({"pixel_stride": 3 if frame.format == "rgba" else 0}, INVALID),
                *[({"pixel_stride": 2**31 - 1}, INVALID)] * (frame.width > 2),
                *[({"row_stride": 2**31 - 1}, TOO_SHORT)] * (frame.height > 2),
            ]
            for change, status in changes:
                planes = (*frame.planes[:n], replace(plane, **change), *frame.planes[n + 1 :])
                wrong.append((replace(frame, planes=planes), status))
    for key in ("width", "height", "rotation"):
        wrong += [(replace(frame, **{key: n}), INVALID) for n in (-90, 32769, 2**31 - 1, -(2**31))]
    for change in ({"width": 0}, {"rotation": 45}, {"rotation": 360}):
        wrong.append((replace(frame, **change), INVALID))

    answers = prepare([(SMALL, 3, frame) for frame, _ in wrong])

    assert [status for status, *_ in answers] == [status for _, status in wrong]

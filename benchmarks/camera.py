"""How often timm's ResNet-18 keeps its top class under each way of resizing; and a frame's cost.

python -m benchmarks.camera      in the second environment, on x86-64
"""

import ctypes
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import cv2
import mlflow
import numpy as np
import timm
import torch
from PIL import Image

import mlflow_export
from mlflow_export.records.manifest import Manifest
from mlflow_export.targets.tvm.android.emulation import GLIBC_ALIASES, write_aliases
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.frames.planes import FORMATS, as_frame
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain

PHOTOS = {
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
    "skimage": [
        "data/astronaut.png",
        "data/coffee.png",
        "data/motorcycle_left.png",
        "data/rocket.jpg",
    ],
    "ultralytics": ["assets/bus.jpg", "assets/zidane.jpg"],
}
CROPS = 5


class CPlane(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("strides", ctypes.c_int * 2))


class CFrame(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 4), ("planes", CPlane * 3))


def crops():
    """Parts of photographs, with 70 to 100 % of each side, at their own resolution."""
    rng = np.random.default_rng(0)
    for package, names in PHOTOS.items():
        for name in names:
            photo = np.asarray(Image.open(files(package) / name).convert("RGB"))
            for _ in range(CROPS):
                size = (rng.uniform(0.7, 1, 2) * photo.shape[:2]).astype(int)
                top, left = rng.integers(0, photo.shape[:2] - size + 1)
                yield np.ascontiguousarray(photo[top : top + size[0], left : left + size[1]])


def export(model, folder):
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    source = folder / "resnet18.onnx"
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), source, dynamo=False)
    options = {
        "onnx": {"embed": "preprocess"},
        "openvino": {"embed": "preprocess", "resize": "training"},
        "android": {"frames": "rgba,yuv", "abis": "x86_64", "name": "net"},
    }
    arguments = {"normalization": model.pretrained_cfg, "output_dir": folder}
    mlflow_export.export(source, list(options), options=options, **arguments).raise_for_status()


def compare(model, transform, folder):
    images = list(crops())
    with torch.no_grad():
        want = model(torch.stack([transform(Image.fromarray(own)) for own in images])).numpy()
    manifest = Manifest.read(folder / "android").model_dump()
    library = android_runners(folder / "android", manifest, None, None)[0].harness()
    fast, training = (mlflow.pyfunc.load_model(str(folder / own)) for own in ("onnx", "openvino"))
    ways = {
        "`resize=fast`": lambda image: fast.predict(image[None]),
        "`resize=training`": lambda image: training.predict(image[None]),
        "RGBA frames": lambda image: library.run_frame(as_frame(image, "rgba", 90)),
        "YUV frames": lambda image: library.run_frame(as_frame(image, "yuv", 90, gap=1)),
    }
    print("| resizing | same top class | largest difference in a logit |\n|---|---|---|")
    for name, run in ways.items():
        got = np.concatenate([own for image in images for own in run(image).values()])
        same = np.sum(got.argmax(1) == want.argmax(1))
        print(f"| {name} | {same} of {len(images)} | {np.abs(got - want).max():.2g} |")


def time_frames(transform, folder):
    """`prepare_frame`, beside OpenCV's conversion and rotation and then timm's transform."""
    write_aliases(Toolchain(host_platform(), folder / "objects"), folder)
    for alias in GLIBC_ALIASES:
        ctypes.CDLL(str(folder / alias))
    library = ctypes.CDLL(str(folder / "android/jni/x86_64/libnet.so"))
    library.net_create.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(library.net_create(1))
    cv2.setNumThreads(1)
    print("\n| frame | ours, ms | peer, ms | ratio |\n|---|---|---|---|")
    for size in ((640, 480), (1920, 1080)):
        for format in FORMATS:
            ours, peer = _preparers(library, handle, transform, size, format)
            times = np.min([[_cpu_ms(ours), _cpu_ms(peer)] for _ in range(30)], axis=0)
            row = f"{times[0]:.1f} | {times[1]:.1f} | {times[0] / times[1]:.2f}"
            print(f"| {size[0]} x {size[1]} {format.upper()} | {row} |")


def _preparers(library, handle, transform, size, format):
    upright = np.asarray(Image.fromarray(next(crops())).resize(size[::-1]))
    frame = as_frame(upright, format, 90, gap=int(format == "yuv"))
    planes = [CPlane(p.data, len(p.data), (p.row_stride, p.pixel_stride)) for p in frame.planes]
    given = CFrame((FORMATS[format], *size, 90), (CPlane * 3)(*planes))
    image = ctypes.create_string_buffer(224 * 224 * 3)
    shape = (size[1], size[0], 4) if format == "rgba" else (size[1] * 3 // 2, size[0])
    raw = np.resize(np.frombuffer(frame.planes[0].data, np.uint8), shape)
    code = cv2.COLOR_RGBA2RGB if format == "rgba" else cv2.COLOR_YUV2RGB_NV21
    resize, crop = transform.transforms[:2]

    def ours():
        assert library.net_prepare_frame(handle, ctypes.byref(given), image) == 0

    def peer():
        crop(resize(Image.fromarray(cv2.rotate(cv2.cvtColor(raw, code), cv2.ROTATE_90_CLOCKWISE))))

    return ours, peer


def _cpu_ms(call):
    start = time.thread_time()
    call()
    return 1e3 * (time.thread_time() - start)


def main():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with tempfile.TemporaryDirectory() as name:
        export(model, folder := Path(name))
        compare(model, transform, folder)
        time_frames(transform, folder)


if __name__ == "__main__":
    main()

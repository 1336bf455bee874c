"""Small real graphs, exported by the target's own converter, below the pipeline."""

import json
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.records.manifest import Calling, TensorSpec, Tolerance
from mlflow_export.runtime.session import dtype_name
from mlflow_export.targets.tvm.convert import convert_android, convert_host

FIXTURES = Path(__file__).parent / "native"
ABIS = ("arm64-v8a", "armeabi-v7a", "x86_64")
NATIVE_ABI = {"x86_64": "x86_64", "aarch64": "arm64-v8a"}[platform.machine()]
AWKWARD_TEXT = 'a "b" \\ */ ??/ <&> {{ 7*7 }} %s\n#error \x00 é 猫 🐈'


def graph(text, seed=0, **weight_shapes):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    random = np.random.default_rng(seed)
    model.graph.initializer.extend(
        numpy_helper.from_array(random.normal(0, 0.3, shape).astype("float32"), name)
        for name, shape in weight_shapes.items()
    )
    return model


def classifier(seed=0):
    return graph(
        """(float[1, 3, 12, 12] image) => (float[1, 5] scores) {
            features = Conv<pads = [1, 1, 1, 1]>(image, kernel)
            active = Relu(features)
            pooled = GlobalAveragePool(active)
            flat = Flatten(pooled)
            logits = MatMul(flat, dense)
            scores = Softmax(logits)
        }""",
        seed,
        kernel=(10, 3, 3, 3),
        dense=(10, 5),
    )


def mixed():
    """Several inputs and outputs, of several types; `ids` are indices below 7."""
    return graph(
        """(int64[2, 3] ids, double[2] gain, bool[2] keep, uint8[2] level)
            => (float[2, 3, 4] vectors, double[2] scaled, bool[2] dropped, int32[2] count) {
            vectors = Gather(table, ids)
            scaled = Mul(gain, gain)
            dropped = Not(keep)
            count = Cast<to = 6>(level)
        }""",
        table=(7, 4),
    )


def _specs(values):
    return tuple(
        TensorSpec(
            name=value.name,
            dtype=dtype_name(
                np.empty(0, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
            ),
            shape=[size.dim_value or -1 for size in value.type.tensor_type.shape.dim],
        )
        for value in values
    )


@dataclass(frozen=True)
class Export:
    job: ConvertJob
    converted: Converted

    @property
    def folder(self):
        return self.job.folder

    @property
    def manifest(self):
        calling = self.job.calling.model_dump()
        return json.loads(self.converted.model_dump_json()) | {"calling": calling}

    def sample(self, seed=0):
        random = np.random.default_rng(seed)
        return {
            spec.name: (
                random.normal(size=spec.shape)
                if "float" in spec.dtype
                else random.integers(0, 7, spec.shape)
            ).astype(spec.dtype)
            for spec in self.converted.inputs
        }

    def answer(self, inputs):
        """Return what ONNX Runtime makes of the source."""
        session = onnxruntime.InferenceSession(self.job.onnx)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    def assert_agrees(self, runner, seed=0):
        inputs = self.sample(seed)
        got, want = runner.run(inputs), self.answer(inputs)
        assert got.keys() == want.keys()
        for name in want:
            np.testing.assert_allclose(got[name], want[name], 1e-4, 1e-6, strict=True)


def export(model, target, directory, source_name="Some Model", metadata=None, atol=1e-4, **options):
    for folder in ("export", "scratch"):
        (directory / folder).mkdir(parents=True)
    onnx.save(model, directory / "source.onnx")
    job = ConvertJob(
        folder=directory / "export",
        scratch=directory / "scratch",
        name=source_name,
        options=options,
        onnx=directory / "source.onnx",
        saved_model=None,
        inputs=_specs(model.graph.input),
        outputs=_specs(model.graph.output),
        calling=Calling(),
        metadata=metadata or {},
        cases=directory / "cases",
        tolerance=Tolerance(rtol=10 * atol, atol=atol),
    )
    return Export(job, {"tvm": convert_host, "android": convert_android}[target](job))


def write_program(path, text):
    """Write an executable Python script that stands in for a tool."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable} -I\n{text}")
    path.chmod(0o755)
    return path

"""Writes a network in int8, by another runtime's own quantizer.

python -m benchmarks.kernels.peer_models FORM FLOAT.onnx FILE
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir
from onnxruntime import quantization

from benchmarks.kernels.models import calibration_rows, is_encoder


class Rows(quantization.CalibrationDataReader):
    def __init__(self, source: Path) -> None:
        self.rows = iter(calibration_rows(source))

    def get_next(self) -> dict | None:
        return next(self.rows, None)


def write_qdq(source: Path, path: Path) -> None:
    """Unsigned activations and signed weights are ONNX Runtime's fastest pair on x86."""
    prepared = path.with_name("prepared.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        path,
        Rows(source),
        op_types_to_quantize=["MatMul", "Gemm", "Gather"] if is_encoder(source) else None,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def write_dynamic(source: Path, path: Path) -> None:
    # Shape inference does not know the types that ONNX Runtime's own operators give.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, path, per_channel=True, extra_options=options)


def write_fused_dynamic(source: Path, path: Path) -> None:
    """`onnxruntime.transformers.optimizer` does not recognize attention as torch now exports it."""
    from onnxscript.optimizer import optimize
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    model, _ = optimize_for_ort(ir.load(source))
    # Attention is quantized only if its three matrices are one constant, without stated widths.
    optimize(model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    for node in model.graph:
        if (widths := node.attributes.get("qkv_hidden_sizes")) and len(set(widths.value)) == 1:
            del node.attributes["qkv_hidden_sizes"]
    ir.save(model, fused := path.with_name("fused.onnx"))
    write_dynamic(fused, path)


def write_nncf(source: Path, path: Path) -> None:
    import nncf
    import openvino

    rows, model = calibration_rows(source), openvino.Core().read_model(source)
    model.reshape({name: list(x.shape) for name, x in rows[0].items()})
    quantized = nncf.quantize(
        model,
        nncf.Dataset(rows),
        subset_size=len(rows),
        model_type=nncf.ModelType.TRANSFORMER if is_encoder(source) else None,
    )
    openvino.save_model(quantized, path, compress_to_fp16=False)


FORMS = {
    "qdq.onnx": write_qdq,
    "dynamic.onnx": write_dynamic,
    "fused_dynamic.onnx": write_fused_dynamic,
    "nncf.xml": write_nncf,
}


def write_form(form: str, source: Path, path: Path) -> None:
    """The quantizers leave files beside their input and their output, so both are in scratch."""
    with tempfile.TemporaryDirectory() as folder:
        FORMS[form](Path(shutil.copy(source, Path(folder, "float.onnx"))), Path(folder, path.name))
        for written in sorted(Path(folder).glob(f"{path.stem}.*")):
            shutil.move(written, path.parent / written.name)


if __name__ == "__main__":
    write_form(sys.argv[1], *map(Path, sys.argv[2:]))

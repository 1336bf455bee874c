import pytest

from mlflow_export.pipeline.request import make_request


@pytest.mark.parametrize(
    ("target", "options", "label"),
    [
        ("tvm", {"platform": "host", "precision": "fp32"}, "tvm"),
        ("tvm", {"platform": "linux-x86_64"}, "tvm_linux_x86_64"),
        ("tvm", {"platform": "linux-aarch64", "precision": "int8"}, "tvm_linux_aarch64_int8"),
        ("tvm", {"platform": "linux-aarch64", "variant": "pi"}, "tvm_pi"),
        ("android", {"precision": "fp16"}, "android_fp16"),
    ],
)
def test_platform_and_precision_make_the_label(tmp_path, target, options, label):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    request = make_request(tmp_path, target, tmp_path / "rows.csv", options={target: options})
    assert request.targets[0].label == label

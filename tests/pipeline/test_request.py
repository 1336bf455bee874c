import pandas as pd
import pytest

from mlflow_export import UsageError
from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.target_options import FixedShapeOptions
from mlflow_export.pipeline.request import make_request, parse_settings
from mlflow_export.pipeline.shapes import fix_shapes
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.blanks import RESERVED


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"to": "onxx"}, "Did you mean 'onnx'"),
        ({"to": ","}, "No target"),
        ({"options": {"onx.opset": 18}}, "Did you mean 'onnx'"),
        ({"options": {"onnx.opst": 18}}, "Did you mean 'opset'"),
        ({"options": {"onnx.opset": "new"}}, "onnx.opset=new"),
        ({"options": {"onnx": 18}}, "not a mapping"),
        ({"options": {"onnx.variant": "../up"}}, "onnx.variant"),
        ({"options": {"check.rtol": "nan"}}, "check.rtol"),
        ({"options": {"worker.timeout": 0}}, "worker.timeout"),
        ({"options": {"android.shapes": "1x3"}}, "NAME:SIZExSIZE"),
        ({"options": {"onnx.precision": "int8"}}, "--samples"),
        ({"samples": "nowhere.csv"}, "do not exist"),
        ({"samples": object()}, "Pass a DataFrame"),
    ],
)
def test_wrong_call_is_explained(tmp_path, call, message):
    with pytest.raises(UsageError, match=message):
        make_request(tmp_path, **call)


def test_setting_without_a_scope_or_value_is_explained():
    with pytest.raises(UsageError, match=r"SCOPE\.OPTION=VALUE"):
        parse_settings(["opset=18"])


def test_key_is_the_same_in_every_release(tmp_path):
    request = make_request(tmp_path, options=parse_settings(["onnx.opset=18", "check.rtol=0.01"]))
    assert request.key("m-1", request.targets[0]) == (
        "fc2b35ba5bae030ec79c3e4f2bda3a2add040894f4510067a1bd208b07ed3fd1"
    )


def test_options_for_another_target_are_a_warning(tmp_path):
    assert "openvino" in make_request(tmp_path, options={"openvino.variant": "a"}).warnings[0]


def fixed(shape, **options):
    inputs = [TensorSpec(name="a:0", dtype="float32", shape=shape)]
    return fix_shapes(inputs, FixedShapeOptions(**options), batched=True)[0].shape


def test_shapes_and_batch_fix_dynamic_sizes_only():
    assert fixed((-1, 3)) == (1, 3)
    assert fixed((-1, 3), batch=4) == (4, 3)
    assert fixed((2, 3)) == (2, 3)
    assert fixed((-1, -1, 3), shapes="a:0:2x9x3") == (2, 9, 3)
    for shape, options in [((2, 3), {"batch": 4}), ((-1, 3), {"shapes": "a:0:1x4"})]:
        with pytest.raises(UnsupportedError):
            fixed(shape, **options)


def test_frame_with_a_column_of_mixed_types_is_staged(tmp_path):
    frame = pd.DataFrame({"age": [1.5, 2.5, 3.5], "note": ["a", 7, None]}, index=[4, 4, 2])
    staged = pd.read_parquet(make_request(tmp_path, samples=frame).samples)
    assert staged["age"].tolist() == [1.5, 2.5, 3.5]
    assert staged["note"].tolist() == ["a", "7", RESERVED["none"]]


def test_detections_options_are_in_the_key_only_of_an_export_with_postprocess(tmp_path):
    def keys(options):
        request = make_request(tmp_path, "onnx,openvino", options=options)
        return [request.key("m", target) for target in request.targets], request.warnings

    embed, score = {"onnx.embed": "postprocess"}, {"detection.score": 0.4}
    (before, _), (after, warnings) = keys(embed), keys(embed | score)

    assert [one == other for one, other in zip(before, after, strict=True)] == [False, True]
    assert warnings == ()
    assert "have no effect" in keys(score)[1][0]

import numpy as np
import onnx_ir as ir
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.graphs.onnx import thresholds
from mlflow_export.graphs.onnx.builder import Builder

MEANS, SCALES = st.floats(-1e4, 1e4), st.floats(1e-3, 1e3)


def scaled_feature(mean, scale, dtype=ir.DataType.DOUBLE):
    x = ir.val("x", dtype, ir.Shape([None, 2]))
    builder = Builder(ir.Graph([x], [], nodes=[], opset_imports={"": 18}))
    scaled = ((builder.wrap(x) - [0, mean]) / [1, scale]).cast(np.float32)
    return x, thresholds.trace(scaled.value, 1)


@given(MEANS, SCALES, st.floats(-50, 50), st.sampled_from([ir.DataType.FLOAT, ir.DataType.DOUBLE]))
def test_a_boundary_is_the_last_input_that_the_scaler_leaves_below(mean, scale, limit, dtype):
    x, feature = scaled_feature(mean, scale, dtype)
    (boundary,) = feature.boundaries(np.array([limit]))
    kind = dtype.numpy().type
    around = np.array([boundary, np.nextafter(boundary, kind(np.inf))])
    last, following = ((around - kind(mean)) / kind(scale)).astype(np.float32).tolist()
    assert (feature.root, feature.column) == (x, 1)
    assert last <= limit < following


@given(MEANS, SCALES, st.integers(-999, 999), st.booleans())
def test_rounded_inputs_keep_their_side_in_float32(mean, scale, tenths, strict):
    _, feature = scaled_feature(mean, scale)
    values = np.arange(tenths - 2, tenths + 3) / 10
    scaled = feature(values)
    limits = np.nextafter(scaled, -np.inf) if strict else (scaled[1:] + scaled[:-1]) / 2
    limits = np.append(limits, (scaled[0] + scaled[2]) / 2)
    narrow = thresholds.in_float32(feature.boundaries(limits), strict)
    assert ((values.astype(np.float32)[:, None] <= narrow) == (scaled[:, None] <= limits)).all()


def test_a_step_that_reverses_the_order_is_not_crossed():
    x, feature = scaled_feature(0, -2)
    assert feature.root is not x

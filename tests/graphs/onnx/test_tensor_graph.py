"""Files as skl2onnx and onnxmltools write them, lowered, against ONNX Runtime on the original."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper
from sklearn import ensemble, impute, linear_model, naive_bayes, neighbors, neural_network, svm
from sklearn import preprocessing as pre

from benchmarks.zoo import data, tabular
from benchmarks.zoo.tabular import Forest, LgbClassifier, Logistic, XgbClassifier, pipe, scaled
from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.graphs.onnx.files import weight_bytes
from mlflow_export.graphs.onnx.zipmaps import load_without_zipmaps
from mlflow_export.samples.cases import Case
from tests.support.classical import differences, open_runtime

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

Boosting = ensemble.GradientBoostingClassifier
# fmt: off
MODELS = {
    "logistic": (scaled(Logistic()), "rounded", "names"),
    "binary logistic": (pipe(pre.Normalizer(), Logistic()), "float32", "binary"),
    "linear SVM": (svm.LinearSVC(), "float32", "binary"),
    "ridge": (pipe(impute.SimpleImputer(), linear_model.Ridge()), "gaps", "value"),
    "one-hot": (pipe(tabular.one_hot(), linear_model.Ridge()), "counts", "value"),
    "ordinal": (pipe(pre.OrdinalEncoder(), linear_model.Ridge()), "counts", "value"),
    "SVC": (svm.SVC(), "float32", "names"),
    "binary SVC": (svm.SVC(kernel="poly"), "float32", "binary"),
    "SVC with probabilities": (svm.SVC(probability=True, random_state=0), "float32", "binary"),
    "SVR": (svm.SVR(), "float32", "value"),
    "one-class SVM": (svm.OneClassSVM(), "float32", "none"),
    "binary forest": (scaled(Forest()), "rounded", "binary"),
    "forest": (Forest(), "rounded", "names"),
    "regression forest": (tabular.Regression(), "float32", "values"),
    "binary boosting": (Boosting(n_estimators=9), "float32", "binary"),
    "boosting": (Boosting(n_estimators=9), "float32", "names"),
    "naive Bayes": (naive_bayes.GaussianNB(), "float32", "names"),
    "perceptron": (neural_network.MLPClassifier(max_iter=5, random_state=0), "float32", "names"),
    "k-NN": (neighbors.KNeighborsClassifier(), "float32", "names"),
    "binary XGBoost": (XgbClassifier(), "gaps", "binary"),
    "XGBoost": (XgbClassifier(), "gaps", "classes"),
    "binary LightGBM": (LgbClassifier(categorical_column=[0]), "counts", "binary"),
    "LightGBM": (LgbClassifier(), "gaps", "names"),
    "LightGBM Poisson": (tabular.LgbRegressor(objective="poisson"), "gaps", "positive"),
}
# fmt: on


def default_file(model, x, path):
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    library = type(model).__module__.partition(".")[0]
    if library == "sklearn":
        proto = skl2onnx.to_onnx(model, x[:1])
    else:
        types = [("X", FloatTensorType([None, x.shape[1]]))]
        proto = getattr(onnxmltools, f"convert_{library}")(model, initial_types=types)
    onnx.save(proto, path)
    ir.save(load_without_zipmaps(path)[0], path)
    return path


def assert_same(path, inputs, folder):
    want = open_runtime("onnx", path, folder)(inputs)
    want = {name: a.astype(str) if a.dtype.kind == "O" else a for name, a in want.items()}
    lowered = onnx.load(to_tensor_graph(path, folder).path)
    assert {node.domain for node in lowered.graph.node} == {""}
    for runtime in ("lowered", "openvino"):
        assert not differences([Case("rows", 0, inputs, want)], open_runtime(runtime, path, folder))


@pytest.mark.parametrize("name", MODELS)
def test_a_converters_default_file_keeps_its_answers(name, tmp_path):
    model, rows, target = MODELS[name]
    x, score = data.table(rows, 200, seed=0)
    x = x if name == "one-hot" else x.astype(np.float32)
    path = default_file(model.fit(x, data.target(target, score)), x, tmp_path / "model.onnx")
    assert_same(path, {"X": x}, tmp_path)


def one_node(path, op_type, ml_opset=3, **attributes):
    domain = "ai.onnx.ml" if ml_opset else ""
    graph = helper.make_graph(
        [helper.make_node(op_type, ["X"], ["Y"], domain=domain, **attributes)],
        "one",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 1])],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", ml_opset or 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


VALUES = {"X": np.array([[-np.inf], [-1], [0], [1], [2], [np.inf], [np.nan]], np.float32)}


@pytest.mark.parametrize("missing_is_true", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_every_comparison_treats_ties_infinities_and_nan_alike(mode, missing_is_true, tmp_path):
    path = one_node(
        tmp_path / "stump.onnx",
        "TreeEnsembleRegressor",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"],
        nodes_values=[1.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[missing_is_true, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[10.0, 20.0],
    )
    assert_same(path, VALUES, tmp_path)


def test_the_newer_tree_operator_tests_membership(tmp_path):
    def tensor(values, dtype=np.float32):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    path = one_node(
        tmp_path / "sets.onnx",
        "TreeEnsemble",
        5,
        n_targets=1,
        tree_roots=[0],
        nodes_modes=tensor([6], np.uint8),
        nodes_featureids=[0],
        nodes_splits=tensor([0]),
        membership_values=tensor([1, 2, np.nan]),
        nodes_truenodeids=[0],
        nodes_trueleafs=[1],
        nodes_falsenodeids=[1],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 0],
        leaf_weights=tensor([10, 20]),
    )
    assert_same(path, VALUES, tmp_path)


def test_a_graph_of_tensor_operators_is_left_where_it_is(tmp_path):
    path = one_node(tmp_path / "relu.onnx", "Relu", 0)
    assert to_tensor_graph(path, tmp_path).path == path


def test_an_operator_without_a_lowering_is_refused_by_name(tmp_path):
    with pytest.raises(UnsupportedError, match="CastMap"):
        to_tensor_graph(one_node(tmp_path / "map.onnx", "CastMap"), tmp_path)


def test_deep_trees_take_a_few_bytes_a_node(tmp_path):
    x, score = data.table("float32", 2000, seed=0)
    model = tabular.Regression().fit(x, score)
    lowered = to_tensor_graph(default_file(model, x, tmp_path / "model.onnx"), tmp_path)
    nodes = sum(tree.tree_.node_count for tree in model.estimators_)
    assert weight_bytes(ir.load(lowered.path)) < 24 * nodes

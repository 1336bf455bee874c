"""Intel's Model API, which we did not write, must get the source's answers from our files."""

import json

import numpy as np
import onnx
import pytest
from scipy import special

from mlflow_export.runtime.openvino_runner import import_openvino
from tests.support import graphs
from tests.support.graphs import IMAGENET, export_to, images, run_onnx, standardized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

LABELS = ["tabby cat", 'dog & "<pup>"', "größer", "4"]
DETECTOR = {"image_threshold": 3.5, "pixel_threshold": 1.5, "min": 0.1, "max": 4.1}


def load(path):
    from model_api.adapters import OpenvinoAdapter, create_core
    from model_api.models import Model

    config = {"INFERENCE_PRECISION_HINT": "f32"}
    adapter = OpenvinoAdapter(create_core(), str(path), device="CPU", plugin_config=config)
    return Model.create_model(adapter)


@pytest.mark.parametrize("embed", ["", "preprocess,postprocess"])
@pytest.mark.parametrize("file", ["openvino/model.xml", "onnx/model.onnx"])
def test_a_classifier_gives_the_sources_label_and_confidence(tmp_path, embed, file):
    source, rows, target = graphs.classifier(tmp_path / "m.onnx"), images(4), file.split("/")[0]
    out = export_to(
        tmp_path,
        source,
        target,
        normalization={"preprocess": IMAGENET},
        labels=LABELS,
        options={f"{target}.embed": embed},
    )

    model = load(out / file)

    wanted = special.softmax(run_onnx(source, image=standardized(rows))["logits"], 1)
    for image, want in zip(rows, wanted, strict=True):
        (top,) = model(image if embed else image[..., ::-1].copy()).top_labels
        assert (top.id, top.name) == (want.argmax(), LABELS[want.argmax()].replace(" ", "_"))
        assert top.confidence == pytest.approx(want.max(), abs=1e-4)


@pytest.mark.parametrize("embed", ["", "preprocess,postprocess"])
def test_an_anomaly_detector_gives_the_sources_score_map_and_mask(tmp_path, embed):
    source, rows = graphs.detector(tmp_path / "m.onnx"), images(12)
    metadata, options = DETECTOR | {"preprocess": IMAGENET}, {"openvino.embed": embed}
    out = export_to(tmp_path, source, "openvino", normalization=metadata, options=options)

    model = load(out / "openvino/model.xml")

    maps = run_onnx(source, image=standardized(rows))["heat"][:, 0]
    for image, heat in zip(rows, maps, strict=True):
        got = model(image if embed else image[..., ::-1].copy())
        score, anomalous = (heat.max() - 3.5) / 4 + 0.5, heat.max() > 3.5
        assert (got.pred_label in ("Anomaly", "True")) == anomalous
        # From a raw map, Model API reports its confidence in the label that it chose.
        assert got.pred_score == pytest.approx(score if embed or anomalous else 1 - score, abs=1e-4)
        assert np.abs(got.anomaly_map - 255 * np.clip((heat - 1.5) / 4 + 0.5, 0, 1)).max() < 0.51
        assert (got.pred_mask == (heat >= 1.5)).all()


def test_the_whole_metadata_is_inside_both_files(tmp_path):
    source = graphs.classifier(tmp_path / "m.onnx")
    out = export_to(tmp_path, source, "onnx,openvino", labels=LABELS)

    beside = graphs.read_json(out / "onnx/meta_data.json")
    assert beside["labels"] == LABELS
    properties = {p.key: p.value for p in onnx.load(out / "onnx/model.onnx").metadata_props}
    assert json.loads(properties["meta_data"]) == beside
    model = import_openvino().Core().read_model(out / "openvino/model.xml")
    assert json.loads(model.get_rt_info(["meta_data"]).astype(str)) == beside

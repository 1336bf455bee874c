import mlflow
import pytest
import torch
import transformers
from PIL import Image

import mlflow_export
from tests.support.shapes import assert_same_boxes, pictures

pytestmark = pytest.mark.slow


def tiny_detr():
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 16}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=6,
        id2label={0: "box", 1: "disc"},
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
    )
    model = transformers.DetrForObjectDetection(config).eval()
    for weights in model.parameters():
        torch.nn.init.normal_(weights, 0, weights[0].numel() ** -0.5)
    processor = transformers.DetrImageProcessor(size={"height": 48, "width": 64})
    return transformers.pipeline("object-detection", model, image_processor=processor)


def test_detr_gives_its_pipelines_boxes(store, inline, tmp_path):
    pipeline = tiny_detr()
    uri = mlflow.transformers.log_model(pipeline, pip_requirements=[]).model_uri

    options = {"onnx.embed": "preprocess,postprocess"}
    result = mlflow_export.export(uri, "onnx", options=options, output_dir=tmp_path)

    result.raise_for_status()
    report = mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    assert report.count('<rect class="source"') == report.count('<rect class="export"') > 0
    assert "data:image/jpeg;base64,/9j/" in report
    model, processor = mlflow.pyfunc.load_model(str(tmp_path / "onnx")), pipeline.image_processor
    for picture in pictures([(48, 64), (131, 177), (40, 57)]):
        with torch.no_grad():
            raw = pipeline.model(**processor(picture, return_tensors="pt"))
        (want,) = processor.post_process_object_detection(raw, 0.5, [picture.shape[:2]])
        assert len(want["scores"]) == len(pipeline(Image.fromarray(picture))) > 0
        assert_same_boxes(
            model.predict(picture[None]), *map(want.get, ("boxes", "scores", "labels"))
        )

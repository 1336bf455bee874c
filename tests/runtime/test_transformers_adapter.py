import numpy as np
import pytest
from PIL import Image

from mlflow_export.runtime.transformers_adapter import ImageClasses

STEPS = {"shortest_edge": None, "size": None, "crop": None, "scale": 1, "mean": 0, "std": 1}
SETTINGS = {
    "task": "image-classification",
    "options": {"top_k": 1, "do_resize": False},
    "light": True,
    "openai_style": False,
    "labels": ["dark", "light"],
    "function": "softmax",
    "image_steps": STEPS,
}


def predict(folder, **params):
    inputs = [{"name": "pixel_values", "shape": [-1, 3, 2, 2]}]
    adapter = ImageClasses(folder, {"calling": {"settings": SETTINGS}, "inputs": inputs})
    images = [Image.new("RGB", (2, 2))]
    return adapter.predict(lambda rows: {"logits": np.array([[1.0, 0.0]])}, images, params)


def test_a_param_that_the_pyfunc_follows_may_change(tmp_path):
    assert predict(tmp_path, top_k=2, do_resize=False).shape == (1, 2)


def test_another_param_must_keep_its_default(tmp_path):
    with pytest.raises(ValueError, match="do_resize=False built in"):
        predict(tmp_path, do_resize=True)

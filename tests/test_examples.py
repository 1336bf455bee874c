import re
import sys
from pathlib import Path

import mlflow
import pytest

from tests.support.commands import run

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(path for path in EXAMPLES.glob("*.py") if path.name != "resnet18.py")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_example_publishes_an_export(store, tmp_path, script):
    printed = run(sys.executable, script, cwd=tmp_path).stdout
    if counts := re.search(r"the source's answer for (\d+) of (\d+) rows", printed):
        assert counts[1] == counts[2]
    experiments = [experiment.experiment_id for experiment in store.search_experiments()]
    models = store.search_logged_models(experiments)
    assert [m for m in models if "mlflow_export_key" in m.tags and m.status == "READY"]


def test_demo_takes_pretrained_resnet18_from_the_registry_to_all_three_targets(tmp_path):
    printed = run(sys.executable, EXAMPLES / "demo" / "run.py", cwd=tmp_path).stdout
    network = [("onnx", "host"), ("openvino", "host"), ("android", "qemu")]
    assert re.findall(r"(?m)^(\w+) +verified +(\S+)", printed) == [*network, *network, network[0]]
    uri = re.search(r"ui --backend-store-uri (\S+)", printed)[1]
    tags = mlflow.MlflowClient(uri, uri).get_model_version_by_alias("resnet18", "champion").tags
    assert set(tags) == {f"mlflow_export_{label}" for label, _ in network}
    assert list(tmp_path.glob("demo-store/exports/resnet18/android/jni/arm64-v8a/*.so"))

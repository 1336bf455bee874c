import numpy as np
import pytest

from mlflow_export.system.hashes import folder_hashes
from mlflow_export.targets.tvm.android.runners import android_runners
from tests.targets.tvm.exports import ABIS, classifier, export, mixed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def relax_mixed(tmp_path_factory):
    return export(mixed(), "android", tmp_path_factory.mktemp("relax"), runtime="relax", abis=ABIS)


def runners_of(done):
    return android_runners(done.folder, done.manifest, done.job.scratch, None)


def test_each_abi_gets_a_module_that_gives_the_sources_answers(relax_mixed):
    modules = {f"relax/{abi}/deploy_lib_cpu.so" for abi in ABIS}
    assert set(folder_hashes(relax_mixed.folder)) == {*modules, "labels.json"}
    runners = runners_of(relax_mixed)
    assert len(runners) == 4 and runners[0].title.endswith("on TVM's runtime")
    for runner in runners:
        relax_mixed.assert_agrees(runner)


def test_a_single_output_is_not_a_tuple(tmp_path):
    done = export(classifier(), "android", tmp_path, runtime="relax")
    done.assert_agrees(runners_of(done)[0])


def test_a_failed_run_is_an_error_in_tvms_runtime(relax_mixed):
    on_tvm = runners_of(relax_mixed)[0]
    with pytest.raises(RuntimeError, match="out of range"):
        on_tvm.run(relax_mixed.sample() | {"ids": np.full((2, 3), 10**9)})
    relax_mixed.assert_agrees(on_tvm)

import pytest


@pytest.fixture(scope="session", autouse=True)
def without_the_users_ndk():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TVM_NDK_CC", raising=False)
        patch.delenv("ANDROID_NDK_HOME", raising=False)
        yield


@pytest.fixture(scope="session")
def android_classifier(tmp_path_factory):
    from tests.targets.tvm.exports import ABIS, AWKWARD_TEXT, classifier, export

    metadata = {"labels": ["cat", AWKWARD_TEXT, "", "d", "e"], "preprocess": {"mean": [0.5] * 3}}
    folder = tmp_path_factory.mktemp("android") / "a folder: it's odd"
    return export(classifier(), "android", folder, "Pet-Net v2", metadata, abis=ABIS)


@pytest.fixture(scope="session")
def android_mixed(tmp_path_factory):
    from tests.targets.tvm.exports import ABIS, export, mixed

    return export(mixed(), "android", tmp_path_factory.mktemp("android"), name="mixed", abis=ABIS)


@pytest.fixture(scope="session")
def host_classifier(tmp_path_factory):
    from tests.targets.tvm.exports import classifier, export

    return export(classifier(), "tvm", tmp_path_factory.mktemp("tvm"), name="net")


@pytest.fixture(scope="session")
def host_mixed(tmp_path_factory):
    from tests.targets.tvm.exports import export, mixed

    return export(mixed(), "tvm", tmp_path_factory.mktemp("tvm"), name="net")

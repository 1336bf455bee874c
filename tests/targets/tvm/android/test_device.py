"""The real adb client, and a stand-in for the rest: these show nothing about a real phone."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from mlflow_export.errors import ExportError, UsageError
from mlflow_export.targets.tvm.android.emulation import find_launcher, write_aliases
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.support.commands import cli
from tests.targets.tvm.android.adb_server import Device, serving

pytestmark = pytest.mark.slow

SERIAL = "mock-1"
STORED = Path(__file__).parents[3] / "stored" / "format_1"


@pytest.fixture
def attach(tmp_path, monkeypatch):
    def attach(abis, api="34"):
        home, abi = tmp_path / "phone", abis[0] if abis[0] in ANDROID else "arm64-v8a"
        (storage := home / "storage").mkdir(parents=True)
        write_aliases(Toolchain(ANDROID[abi], tmp_path / "objects"), home)
        properties = {"ro.build.version.sdk": api, "ro.product.cpu.abilist": ",".join(abis)}
        device = Device(SERIAL, properties, storage, find_launcher(abi).command(str(home)))
        for name, value in servers.enter_context(serving(device)).items():
            monkeypatch.setenv(name, value)
        return storage

    with contextlib.ExitStack() as servers:
        yield attach


def test_verify_runs_a_stored_export_on_the_device(attach, tmp_path):
    storage = attach(["arm64-v8a"])
    shutil.unpack_archive(STORED / "network-android.zip", tmp_path / "export")

    entry = json.loads(cli("verify", tmp_path / "export", "--device", SERIAL, "--json").stdout)

    assert (entry["status"], entry["check"]["executed_on"]) == ("verified", "device")
    assert list(storage.iterdir()) == []


@pytest.mark.parametrize("abis", [["arm64-v8a", "armeabi-v7a"], ["armeabi-v7a", "armeabi"]])
def test_a_device_runs_its_preferred_abi_and_keeps_no_files(android_mixed, attach, abis):
    storage = attach(abis)
    (runner,) = android_runners(android_mixed.folder, android_mixed.manifest, None, SERIAL)
    assert (runner.executed_on, runner.latency_ms) == ("device", None)
    assert runner.title == f"{abis[0]} on the device {SERIAL}"

    android_mixed.assert_agrees(runner, seed=1)
    android_mixed.assert_agrees(runner, seed=2)

    assert runner.latency_ms > 0
    assert list(storage.iterdir()) == []


def test_a_library_that_fails_on_the_device_leaves_no_files(android_mixed, attach, tmp_path):
    storage = attach(["arm64-v8a"])
    folder = shutil.copytree(android_mixed.folder, tmp_path / "export")
    (folder / "jni/arm64-v8a/libmixed.so").write_bytes(b"not a library" * 100)
    with pytest.raises(ExportError, match="invalid ELF header"):
        android_runners(folder, android_mixed.manifest, None, SERIAL)
    assert list(storage.iterdir()) == []


@pytest.mark.parametrize(
    ("abis", "api", "serial", "message"),
    [
        (["arm64-v8a"], "34", "other; true", r"'other; true' not found.*adb devices"),
        (["arm64-v8a"], "23", SERIAL, "API level 23"),
        (["riscv64"], "35", SERIAL, r"runs riscv64.*android\.abis"),
    ],
)
def test_a_device_that_cannot_serve_is_refused(android_mixed, attach, abis, api, serial, message):
    attach(abis, api)
    with pytest.raises(UsageError, match=message):
        android_runners(android_mixed.folder, android_mixed.manifest, None, serial)


def test_a_missing_adb_is_named(android_mixed, tmp_path, monkeypatch):
    for variable in ("PATH", "ANDROID_HOME", "ANDROID_SDK_ROOT"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(UsageError, match="needs adb"):
        android_runners(android_mixed.folder, android_mixed.manifest, None, SERIAL)

"""Two AARs go through the steps of an app's release build, with Debian's Android tools.

Debian has no D8 or R8, so ProGuard shrinks the classes, a JVM runs them, and the APK has no code.
"""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.targets.tvm.exports import ABIS, FIXTURES, NATIVE_ABI

pytestmark = pytest.mark.slow

JARS = Path("/usr/share/java")
MERGER = [
    *(f"com.android.tools.{name}" for name in ("build.manifest-merger", "common", "sdklib")),
    *("com.android.tools.sdk-common", "guava", "gson"),
]
FRAMEWORK = "/usr/share/android-framework-res/framework-res.apk"
QUICK_JVM = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
NAMES = ("pet_net_v2", "mixed")
APP = """\
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="com.example.app">
    <uses-sdk android:minSdkVersion="{api}" android:targetSdkVersion="29" />
    <application android:hasCode="false" android:extractNativeLibs="false" />
</manifest>
"""


def tool(home, *command, **variables):
    environment = os.environ | QUICK_JVM | variables
    done = subprocess.run(
        command, cwd=home, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(android_classifier, android_mixed, tmp_path_factory):
    """Each AAR is unpacked in a folder of its name."""
    home = tmp_path_factory.mktemp("release")
    for name, done in zip(NAMES, (android_classifier, android_mixed), strict=True):
        shutil.unpack_archive(done.folder / f"{name}.aar", home / name, "zip")
    return home


def merge_manifests(home, api):
    (home / "app.xml").write_text(APP.format(api=api))
    jars = ":".join(f"{JARS / name}.jar" for name in MERGER)
    libraries = ":".join(f"{name}/AndroidManifest.xml" for name in NAMES)
    files = ("--main", "app.xml", "--libs", libraries, "--out", "merged.xml")
    merger = ("java", "-cp", jars, "com.android.manifmerger.Merger")
    # It exits with 0 after an error, too.
    return subprocess.run([*merger, *files], cwd=home, capture_output=True, text=True).stderr


def write_java_8_api(path):
    """In place of android.jar. The JDK has these signatures for `--release 8`.

    Their files state the JDK's own version, which Debian's ProGuard is too old for.
    """
    signatures = Path(shutil.which("javac")).resolve().parents[1] / "lib/ct.sym"
    with zipfile.ZipFile(signatures) as source, zipfile.ZipFile(path, "w") as jar:
        for name in source.namelist():
            if found := re.fullmatch(r"\w*8\w*/java\.base/(java/.*)\.sig", name):
                content = source.read(name)
                jar.writestr(f"{found[1]}.class", content[:6] + bytes([0, 52]) + content[8:])


def test_an_app_for_an_older_android_does_not_merge(home):
    assert "minSdkVersion 23 cannot be smaller than version 24" in merge_manifests(home, api=23)


def test_the_apk_is_aligned_and_signed_and_asks_for_no_permission(home, android_classifier):
    assert not merge_manifests(home, api=24)
    assets = [word for name in NAMES for word in ("-A", f"{name}/assets")]
    tool(home, "aapt2", "link", "-I", FRAMEWORK, "--manifest", "merged.xml", *assets, "-o", "a.apk")
    with zipfile.ZipFile(home / "a.apk", "a") as apk:
        for library in home.glob("*/jni/*/*.so"):
            apk.write(library, f"lib/{library.parent.name}/{library.name}")
    tool(home, "zipalign", "16384", "a.apk", "app.apk")
    store = ("-keystore", "keys", "-storepass", "testing")
    tool(home, "keytool", "-genkeypair", "-keyalg", "EC", "-dname", "CN=test", *store)
    tool(home, "apksigner", "sign", "--ks", "keys", "--ks-pass", "pass:testing", "app.apk")

    assert "(APK Signature Scheme v2): true" in tool(home, "apksigner", "verify", "-v", "app.apk")
    offsets = re.findall(r"(\d+) lib/", tool(home, "zipalign", "-c", "-v", "-p", "4", "app.apk"))
    assert [int(offset) % 16384 for offset in offsets] == [0] * len(NAMES) * len(ABIS)
    badging = tool(home, "aapt", "dump", "badging", "app.apk")
    assert "sdkVersion:'24'" in badging and "uses-permission" not in badging
    assert "native-code: " + " ".join(f"'{abi}'" for abi in ABIS) in badging
    labels = zipfile.ZipFile(home / "app.apk").read("assets/mlflow_export/pet_net_v2/labels.json")
    assert json.loads(labels) == android_classifier.job.metadata["labels"]


def test_the_aars_own_rules_keep_what_jni_needs(home, android_classifier):
    jars = ":".join(f"{name}/classes.jar" for name in NAMES)
    tool(home, "javac", "--release", "8", "-cp", jars, "-d", "app", FIXTURES / "App.java")
    write_java_8_api(home / "api.jar")
    rules = [f"@{name}/proguard.txt" for name in NAMES]
    rules += ["-keep class App { public static void main(java.lang.String[]); }"]
    files = ("-injars", f"app:{jars}", "-outjars", "small.jar", "-printmapping", "mapping.txt")
    tool(home, "proguard", *files, "-libraryjars", "api.jar", *rules)
    write_aliases(Toolchain(host_platform(), home / "objects"), home)
    image = android_classifier.sample()
    (home / "image").write_bytes(image["image"].tobytes())
    folders = ":".join([str(home), *(f"{home}/{name}/jni/{NATIVE_ABI}" for name in NAMES)])

    said = tool(home, "java", "-cp", "small.jar", "App", "image", LD_LIBRARY_PATH=folders)

    assert re.search(r"Model\$Tensor -> \S+\.[a-z]:", (home / "mapping.txt").read_text())
    cases = dict(line.split("\t") for line in said.splitlines())
    wanted = android_classifier.answer(image)["scores"]
    np.testing.assert_allclose(json.loads(cases["arrays"]), wanted, rtol=1e-4)
    assert json.loads(cases["another model"])[0][1] == [2.25, 9]
    assert "out of range" in cases["bad index"]

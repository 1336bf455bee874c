"""Which cores a pool takes, and whether a stack can be read through a kernel."""

import subprocess
from pathlib import Path

import pytest

from mlflow_export.compiler import compile_graph
from mlflow_export.compiler.program import DRIVER
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import build_library
from tests.compiler.nets import HOST, Net

pytestmark = pytest.mark.slow

NATIVE = Path(__file__).parent / "native"
CAPACITY, CLOCK = "cpu_capacity", "cpufreq/cpuinfo_max_freq"
PHONE = [280] * 4 + [855] * 3 + [1024]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    program = tmp_path_factory.mktemp("cores") / "cores"
    command = ["gcc", "-pthread", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command += [
        '-DMLX_CPU_FOLDER="."',
        NATIVE / "cores.c",
        DRIVER / "pool.c",
        DRIVER / "processor.c",
    ]
    command += ["-Wl,--wrap=sched_getaffinity,--wrap=sched_setaffinity,--wrap=pthread_create"]
    subprocess.run([*command, "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("files", "allowed", "asked", "threads", "kept_on"),
    [
        pytest.param({CAPACITY: PHONE}, 0xFF, 0, 4, 0xF0, id="prime and big"),
        pytest.param({CAPACITY: [400] * 6 + [1024] * 2}, 0xFF, 0, 2, 0xC0, id="two big"),
        pytest.param({CAPACITY: [160] * 4 + [498, 498, 1024, 1024]}, 0xFF, 0, 4, 0xF0, id="middle"),
        pytest.param({CAPACITY: [1024] * 2 + [300] * 8 + [900] * 3}, 0x1FFF, 0, 4, 0x1C03, id="13"),
        pytest.param({CAPACITY: PHONE}, 0x3F, 0, 2, 0x30, id="within the mask"),
        pytest.param({CAPACITY: PHONE}, 0x07, 0, 3, None, id="only little ones allowed"),
        pytest.param({CAPACITY: PHONE}, 0xF0, 0, 4, None, id="only big ones allowed"),
        pytest.param({CAPACITY: PHONE}, 0x8F, 0, 4, None, id="a prime core alone"),
        pytest.param({CAPACITY: [765] * 6 + [1024] * 2}, 0xFF, 0, 4, None, id="no little ones"),
        pytest.param({CLOCK: [1416000] * 4 + [1800000] * 2}, 0x3F, 0, 2, 0x30, id="by clock"),
        pytest.param({CLOCK: [4900000] * 6 + [5100000] * 2}, 0xFF, 0, 4, None, id="favoured"),
        pytest.param({CAPACITY: PHONE[:7], CLOCK: PHONE}, 0xFF, 0, 4, 0xF0, id="one file missing"),
        pytest.param(
            {CAPACITY: [*PHONE[:7], "?"], CLOCK: [""] * 8}, 0xFF, 0, 4, None, id="garbled"
        ),
        pytest.param({}, 0x07, 0, 3, None, id="no files"),
        pytest.param({CAPACITY: PHONE}, 0, 0, 1, None, id="no mask"),
        pytest.param({CAPACITY: PHONE}, 0xFF, 6, 6, None, id="a number is given"),
    ],
)
def test_a_pool_prefers_the_big_cores(pool, tmp_path, files, allowed, asked, threads, kept_on):
    for name, speeds in files.items():
        for core, speed in enumerate(speeds):
            (path := tmp_path / f"cpu{core}" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{speed}\n")

    said = subprocess.check_output([pool, str(allowed), str(asked)], cwd=tmp_path)

    assert list(map(int, said.split())) == [threads, *[kept_on] * (threads - 1 if kept_on else 0)]


def test_a_crash_in_a_kernel_is_unwound_to_the_apps_main(tmp_path):
    net = Net()
    net.out("MatMul", net.input(20, 64), net.normal(64, 64))
    program = compile_graph(net.graph(), HOST, "net", tmp_path)
    library = build_library(program, "net", host_platform(), tmp_path)
    command = ["gcc", "-rdynamic", NATIVE / "crash.c", library, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run([*command, "-o", tmp_path / "app"], check=True)

    frames = subprocess.check_output([tmp_path / "app"], text=True).splitlines()

    inside = [n for n, frame in enumerate(frames) if "libnet.so" in frame]
    address = frames[inside[0]].partition("(+")[2].partition(")")[0]
    function = subprocess.check_output(["addr2line", "-f", "-e", library, address], text=True)
    assert function.startswith("mlx_kernel_")
    assert "(main+" in frames[inside[-1] + 1]

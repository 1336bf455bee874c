"""The C driver and its pool, and what the generated object files hold."""

import re
import subprocess
import time

import psutil
import pytest

from benchmarks.kernels.disassembly import innermost_loops
from mlflow_export.compiler import android_cpu, compile_graph
from mlflow_export.errors import UsageError
from tests.compiler.nets import HOST, Net, library_of
from tests.compiler.sanitized import run_sanitized

pytestmark = pytest.mark.slow


def network():
    """One layer of each hot kind."""
    net = Net()
    x = net.op(
        "Conv", net.input(1, 3, 56, 56), net.normal(32, 3, 3, 3), strides=[2, 2], pads=[1] * 4
    )
    x = net.op("Conv", net.op("Relu", x), net.normal(64, 32, 3, 3), pads=[1] * 4)
    x = net.op("Conv", net.op("Relu", x), net.normal(64, 1, 3, 3), group=64, pads=[1] * 4)
    x = net.op("Conv", net.op("Relu", x), net.normal(96, 64, 1, 1), net.normal(96))
    net.out("GlobalAveragePool", net.op("Softmax", x, axis=1))
    return net


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_graph(network().graph(), HOST, "net", tmp_path_factory.mktemp("program"))


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_several_handles_at_once_are_clean_under_the_sanitizers(program, sanitizers, tmp_path):
    assert any(step.tasks > 1 and step.scratch_bytes for step in program.steps)
    flags = [f"-DINPUT_COUNT={3 * 56 * 56}", "-DOUTPUT_COUNT=96"]
    flags += ["-Wl,--wrap=posix_memalign,--wrap=pthread_create"]
    assert run_sanitized(program, "handles.c", sanitizers, tmp_path, *flags) == (0, "done\n", "")


def test_workers_sleep_when_idle_and_end_with_their_handle():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    def eventually(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    net = Net()
    net.out("MatMul", net.input(200, 64), net.normal(64, 64))
    with library_of(net.graph()) as library:
        before = threads()
        with library.handle(3) as handle:
            workers = threads() - before
            assert len(workers) == 2
            assert library.call(handle, net.feeds)[0] == 0
            eventually(lambda: {psutil.Process(n).status() for n in workers} == {"sleeping"})
        eventually(lambda: not workers & threads())


@pytest.fixture(scope="module")
def arm64_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm64")
    return compile_graph(network().graph(), android_cpu("arm64-v8a"), "net", folder)


def test_arm64_code_leaves_androids_platform_register_alone(arm64_program):
    command = ["llvm-objdump", "--disassemble", arm64_program.objects[0]]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    used = set(re.findall(r"\b[xw](\d+)\b", listing))
    assert {"17", "19"} <= used and "18" not in used


def test_arm64_hot_loops_are_neon_multiply_adds_without_spills(arm64_program):
    program = arm64_program
    loops = innermost_loops(program.objects[0])
    hot = [
        step for step in program.steps if step.label.startswith(("Product", "Winograd ", "Window"))
    ]
    assert len(hot) == 4
    for step in hot:
        loop = max((x for x in loops if x.kernel == step.symbol), key=lambda x: x.multiply_adds)
        assert loop.spills == 0, step.label
        assert loop.multiply_adds >= len(loop.instructions) / 2, step.label


def test_repeated_layers_share_their_kernel_and_equal_weights_their_bytes(tmp_path):
    net = Net()
    x, weights = net.input(8, 64), [net.normal(64, 64) for _ in range(2)]
    for n in range(6):
        x = net.out("Tanh", net.op("MatMul", x, weights[n % 2]))
    program = compile_graph(net.graph(), android_cpu("arm64-v8a"), "net", tmp_path)
    assert len({step.symbol for step in program.steps}) == 2
    assert 2 * 64 * 64 * 4 <= program.weight_bytes < 3 * 64 * 64 * 4


def test_a_name_that_is_not_an_identifier_never_reaches_the_c_source(tmp_path):
    net = Net()
    net.out("Identity", net.input(1))
    with pytest.raises(UsageError, match="not a C identifier"):
        compile_graph(net.graph(), HOST, "x(); int y", tmp_path)

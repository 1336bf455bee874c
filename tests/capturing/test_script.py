"""The script's world, and what is left when it or the caller ends badly."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import psutil
import pytest

from mlflow_export import NotVerifiedError, UsageError, capture
from tests.support.commands import CLI, cli
from tests.support.stores import wait_for

pytestmark = pytest.mark.slow

WORLD = """
    import json, multiprocessing, os, pickle, sys

    class Point:
        pass

    def square(number):
        return number * number

    if __name__ == "__main__":
        imported = sorted({"numpy", "mlflow", "torch", "sklearn", "tensorflow"} & set(sys.modules))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            squares = pool.map(square, [2, 3])
        world = json.dumps([
            sys.argv, sys.path, os.getcwd(), __file__, __package__, __spec__, input(), imported,
            type(pickle.loads(pickle.dumps(Point()))) is Point, squares,
        ])
        print(world)
        rate, diverged, settings = 0.25, float("nan"), {"a": 1}
        sys.exit(0)
"""


def test_the_script_sees_what_python_shows_it_and_json_stays_clean(store, write):
    script = write("src/train.py", WORLD)
    plain = subprocess.check_output([sys.executable, script, "--json", "a b"], input=b"typed\n")
    done = cli(
        "capture", script, "--json", "--zip", "a.zip", "--", "--json", "a b", input="typed\n"
    )
    assert plain.decode() in done.stderr
    result = json.loads(done.stdout)
    assert result["arrays"] == ["imported", "squares", "world", "rate", "diverged"]
    assert result["metrics"] == {"rate": 0.25, "diverged": None}
    assert [entry["name"] for entry in result["skipped"]] == ["pool", "settings"]
    assert "no fitted model" in result["warnings"][0]
    run = store.get_run(result["run_id"])
    assert (run.info.status, run.data.metrics["rate"]) == ("FINISHED", 0.25)


def test_paths_are_redirected_in_modules_and_spawned_processes(store, write, capsys):
    write("here/a.txt", "content")
    write("settings.py", "FOLDER = '/gone'")
    script = """
        import multiprocessing, settings
        direct = open("/gone/a.txt").read()
        def read(name):
            return direct + open(f"{settings.FOLDER}/{name}").read()
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply_async(read, ["a.txt"]).get(300))
    """
    result = capture(write("train.py", script), path_map={"/gone": "here", "/unused": "here"})
    assert capsys.readouterr().out == "contentcontent\n"
    assert [w.split(":")[0] for w in result.warnings[:-1]] == ["--map /unused matched nothing"]
    assert not Path("__pycache__").exists()


def test_a_script_that_raises_gives_its_own_traceback_and_a_failed_run(store, write):
    script = write("train.py", "def train():\n    raise ValueError('no data')\nx = 1\ntrain()")
    plain = subprocess.run([sys.executable, script], capture_output=True, text=True)
    command = [*CLI, "capture", script, "--json", "--output-dir", "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    result = json.loads(done.stdout)
    assert done.returncode == 1 and done.stderr.count(plain.stderr) == 1
    assert result["error"] == plain.stderr.rstrip()
    assert store.get_run(result["run_id"]).info.status == "FAILED"
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("raise SystemExit(3)", "exit status 3"),
        ("import os; os._exit(0)", "os._exit"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_other_bad_endings_are_named(store, write, script, cause):
    result = capture(write("train.py", script))
    assert store.get_run(result.run_id).info.status == "FAILED"
    with pytest.raises(NotVerifiedError, match=cause):
        result.raise_for_status()


def test_a_script_that_uses_mlflow_keeps_its_own_run(store, write):
    script = """
        import mlflow
        mlflow.log_metric("own", 1)
        own_run = mlflow.active_run().info.run_id
    """
    result = capture(write("train.py", script), output_dir="out")
    with h5py.File("out/arrays.h5") as file:
        own = store.get_run(file["own_run"].asstr()[()])
    assert (own.info.status, own.data.metrics) == ("FINISHED", {"own": 1})
    assert result.ok and result.run_id != own.info.run_id


@pytest.mark.parametrize(
    "arguments",
    [{"to": "onx"}, {"zip_file": "mine.zip"}, {"output_dir": "mine.zip"}, {"register": "a/b"}],
)
def test_a_wrong_call_is_refused_before_the_script_runs(store, write, arguments):
    write("mine.zip", "mine")
    with pytest.raises(UsageError):
        capture(write("train.py", "open('ran', 'w')"), **arguments)
    assert not Path("ran").exists() and Path("mine.zip").read_text() == "mine"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupted_call(store, write, ending):
    script = """
        import os, signal, subprocess, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        daemon = subprocess.Popen(["sleep", "900"], start_new_session=True)
        open("started", "w").close()
        time.sleep(900)
    """
    with subprocess.Popen([*CLI, "capture", write("train.py", script)]) as caller:
        try:
            wait_for(Path("started").exists, "the script")
            started = psutil.Process(caller.pid).children(recursive=True)
        finally:
            os.kill(caller.pid, ending)

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(started) == 3
    wait_for(lambda: all(map(is_gone, started)), "the script's processes to end")
    if ending == signal.SIGINT:
        (run,) = store.search_runs([os.environ["MLFLOW_EXPERIMENT_ID"]])
        assert (caller.returncode, run.info.status) == (130, "KILLED")

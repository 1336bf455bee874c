"""Exports a 2.3 GB torch model, and one a tenth of that, to ONNX and OpenVINO.

Prints each process's peak resident memory as a multiple of the model's size, and the time for each
gigabyte. It needs about 20 GB of disk, and exits 1 if a goal is missed.

    python benchmarks/large.py [--gigabytes 2.3] [--format pt2|pickle]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from mlflow_export.system.telemetry import OPT_OUTS

WIDTH = 2400  # ten layers make 0.23 GB
MEMORY_GOAL = 2.5
TIME_GOAL = 1.2  # seconds for each gigabyte, against those of the small model


def save_model(folder, gigabytes, form):
    """Linear layers over a sequence, as in a transformer, where the exporter transposes weights."""
    import mlflow.pytorch
    import torch
    from torch import nn

    torch.manual_seed(0)
    count = max(1, round(gigabytes * 1e9 / (4 * WIDTH**2)))
    model = nn.Sequential()
    for _ in range(count):
        model.extend([nn.Linear(WIDTH, WIDTH, bias=False), nn.LayerNorm(WIDTH)])
    mlflow.pytorch.save_model(
        model.eval(),
        folder,
        input_example=torch.randn(2, 4, WIDTH).numpy(),
        serialization_format=form,
        pip_requirements=[],
    )
    return sum(parameter.nbytes for parameter in model.parameters())


def peak_bytes(process):
    """The kernel's own high-water mark, which no sampling can miss."""
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return 0


def step_of(process):
    steps = [word for word in process.cmdline() if word.startswith("mlflow_export.")]
    if not steps:
        return "caller"
    step = steps[0].partition(":")[0].removeprefix("mlflow_export.")
    log = Path(f"/proc/{process.pid}/fd/1").readlink().stem
    return f"{step} ({log})" if step.startswith("check") else step


def export(model, folder):
    """Return the seconds, the CPU seconds, and the peak memory of each process."""
    command = [sys.executable, "-m", "mlflow_export", "convert", model, "--to", "onnx,openvino"]
    environment = os.environ | OPT_OUTS | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    peaks, started, before = {}, time.perf_counter(), os.times()
    with (folder / "result.json").open("w") as result:
        caller = psutil.Popen([*command, "--json"], cwd=folder, env=environment, stdout=result)
        while caller.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                for process in (caller, *caller.children()):
                    step = step_of(process)
                    peaks[step] = max(peaks.get(step, 0), peak_bytes(process))
            time.sleep(0.1)
    seconds, after = time.perf_counter() - started, os.times()
    if caller.returncode:
        exports = json.loads((folder / "result.json").read_text() or "{}").get("exports", [])
        sys.exit("\n".join(entry["error"] or "" for entry in exports) or "The export failed.")
    return seconds, sum(after[2:4]) - sum(before[2:4]), peaks


def measure(gigabytes, form):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with ProcessPoolExecutor(1) as pool:
            size = pool.submit(save_model, folder / "model", gigabytes, form).result()
        create_store = "import mlflow, sys; mlflow.MlflowClient(sys.argv[1]).search_experiments()"
        command = [sys.executable, "-c", create_store, f"sqlite:///{folder}/mlflow.db"]
        subprocess.run(command, check=True, cwd=folder, capture_output=True)
        seconds, cpu, peaks = export(folder / "model", folder)
    print(f"\n{size / 1e9:.2f} GB: {seconds:.0f} s, {cpu:.0f} s of CPU\n")
    print("| Process | Peak memory | Times the model |\n|---|---|---|")
    for step, peak in peaks.items():
        print(f"| {step} | {peak / 1e9:.2f} GB | {peak / size:.2f} |", flush=True)
    return seconds / size, max(peaks.values()) / size


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2.3)
    parser.add_argument("--format", choices=["pt2", "pickle"], default="pt2")
    arguments = parser.parse_args()
    os.environ.update(OPT_OUTS)
    small_pace, _ = measure(arguments.gigabytes / 10, arguments.format)
    pace, memory = measure(arguments.gigabytes, arguments.format)
    print(f"\nLargest process: {memory:.2f} x the model (goal: {MEMORY_GOAL})")
    print(f"Time for each GB: {pace / small_pace:.2f} x the small model's (goal: {TIME_GOAL})")
    sys.exit(memory > MEMORY_GOAL or pace > TIME_GOAL * small_pace)


if __name__ == "__main__":
    main()

"""Runs Keras's operators and layers through the targets, and writes docs/coverage.md's section.

python -m benchmarks.sweep.keras
python -m benchmarks.sweep.keras --only '^(floor|mod)' --columns onnx,tflite
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import io
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from benchmarks.sweep.keras import converting
from benchmarks.sweep.keras.converting import Traced
from benchmarks.sweep.probes import NON_FINITE, Verdict, worst
from benchmarks.sweep.running import CACHE, fingerprint, judge_all
from benchmarks.sweep.table import counts, write_section
from mlflow_export.errors import summarize
from mlflow_export.system.versions import installed_versions

COMMAND = "python -m benchmarks.sweep.keras"
_TO_ONNX = (converting.our_onnx, ("graphs/tensorflow", "graphs/tf2onnx", "sources/tensorflow"))
# For each column: its converter, and the product's folders on which that depends.
COLUMNS = {
    "onnx": _TO_ONNX,
    "openvino": _TO_ONNX,
    "tvm": _TO_ONNX,
    "tflite": (converting.our_tflite, ("graphs/tensorflow", "targets/tflite")),
    "default onnx": (converting.default_onnx, ()),
    "default openvino": (converting.default_onnx, ()),
    "default tflite": (converting.default_tflite, ()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the calls' names")
    parser.add_argument("--columns", default=",".join(COLUMNS))
    arguments = parser.parse_args()
    calls = [converting.trace(n) for n in converting.CALLS if re.search(arguments.only, n)]
    results = {}
    for column in arguments.columns.split(","):
        by_operator = defaultdict(list)
        for traced, verdict in _verdicts(calls, column):
            by_operator[traced.operator].append(verdict)
            if verdict.status != "right" and not column.startswith("default"):
                print(column, traced.name, verdict.status, verdict.kinds, verdict.detail, sep=" | ")
        results[column] = {operator: worst(found) for operator, found in by_operator.items()}
    print(counts(results))
    if not arguments.only and results.keys() == COLUMNS.keys():
        write_section(COMMAND, results)


def _verdicts(calls: Sequence[Traced], column: str) -> list[tuple[Traced, Verdict]]:
    converter, folders = COLUMNS[column]
    code = fingerprint(*folders) + repr(installed_versions(("tensorflow", "keras", "tf2onnx")))
    verdicts, probes = [], []
    for traced in calls:
        content = _converted(converter, traced, code)
        if isinstance(content, Verdict):
            verdicts.append((traced, content))
        elif column.endswith("tflite"):
            limits = [NON_FINITE] if column == "tflite" else []
            verdicts.append((traced, converting.judge_tflite(traced, content, limits)))
        else:
            probes += [(traced, probe) for probe in converting.probes_of(traced, content)]
    if probes:
        judged = judge_all([probe for _, probe in probes], column, CACHE / "keras.json")
        verdicts += zip((traced for traced, _ in probes), judged, strict=True)
    return verdicts


def _converted(converter: Callable[[Traced], bytes], traced: Traced, code: str) -> bytes | Verdict:
    key = hashlib.sha256(f"{converter.__name__} {code} {traced.digest()}".encode()).hexdigest()
    if not (path := CACHE / "keras" / key).exists():
        result: bytes | Verdict
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                result = converter(traced)
        except Exception as error:
            result = Verdict("refused", detail=summarize(error, 200))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    return pickle.loads(path.read_bytes())


if __name__ == "__main__":
    main()

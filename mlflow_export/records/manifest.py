"""The stored description of an export, `export.json`, and the records that it is made of."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer, ValidationError

from mlflow_export.errors import UsageError, summarize
from mlflow_export.redaction import keep_whole, redact, redact_values

FORMAT_VERSION = 1
CHECK_REVISION = 2
"""Raised whenever the check comes to refuse what it passed before."""
MANIFEST_FILE = "export.json"
DYNAMIC = -1

Precision = Literal["fp32", "fp16", "int8"]
Status = Literal["verified", "mismatch", "unsupported", "failed"]
Place = Literal["host", "host-twin", "qemu", "device"]
# Redacted again when it is written, because `model_copy` does not validate.
Shown = Annotated[str, AfterValidator(redact), PlainSerializer(redact)]
"""Text for people, which holds no secret. Never what a model computes with."""
Name = Annotated[str, AfterValidator(keep_whole)]
"""What programs look something up by. No redaction changes it, wherever it is then written."""


class Record(BaseModel):
    """Frozen data that crosses a process or is stored. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Quantization(Record):
    """A tensor's integers stand for `scale * (value - zero_point)`."""

    scale: float
    zero_point: int


class Blanks(Record):
    """The strings that a graph takes for an empty string, None and NaN.

    The one that is "" is the source's missing value; the others have a reserved spelling.
    """

    empty: str
    none: str
    nan: str


class Recipe(Record):
    """A value that is computed from one column of an input. `runtime.recipes` defines the steps.

    An input without `blanks` has no empty text: "" is NaN there. A null in C or Java is None
    where `blanks.none` is "", and NaN otherwise.
    """

    input: str
    column: int = 0
    """The place in a row of that input."""
    steps: tuple[dict[str, Any], ...] = ()


class TensorSpec(Record):
    """One input or output of a graph."""

    name: Name
    dtype: str
    """A NumPy type name, or `string`."""
    shape: tuple[int, ...]
    """-1 marks a size that is chosen at run time."""
    columns: tuple[Name, ...] | None = None
    """For an input: the table columns that fill its last axis, in order."""
    categories: tuple[str, ...] | None = None
    """The tensor holds indices into this list, where the source has the strings themselves."""
    echoes: tuple[Recipe, ...] = ()
    """For an output: the indices past `categories` stand for these texts of the row's input."""
    source_dtype: str | None = None
    """For an output: the source's type where the graph's differs (float64 for float32, say)."""
    quantization: Quantization | None = None
    blanks: Blanks | None = None
    """For a string input whose source tells these apart. Otherwise each is an empty string."""
    unit: Literal["s", "ms", "us", "ns"] | None = None
    """For an int64 input of dates: it counts these since 1970. NaT is the lowest int64."""
    nullable: str | None = None
    """For a float input with NaN for missing: its pandas type, such as `Int64` or `boolean`."""
    parts: tuple[TensorSpec, ...] | None = None
    """For a matrix of `inputs=packed`: each column as the input that it would otherwise be."""
    bound: tuple[int, ...] | None = None
    """For a compiled library's output with -1 in its shape: the shape of its padded buffer."""
    count: str | None = None
    """With `bound`: the name of a further int32 buffer, which has the size for each -1."""


class Coding(Record):
    """The integers that stand for texts: a text's place in `table`, or one of three other codes."""

    table: tuple[str, ...]
    """In the order of their code points, which is that of their UTF-8. It may hold ""."""
    unseen: int
    missing: int
    """For NaN."""
    none: int


class Feature(Recipe):
    coding: Coding | None = None
    """For a recipe that gives a text, where the graph takes an integer."""


class GraphInput(TensorSpec):
    features: tuple[Feature, ...] | None = None
    """One for each value of a row. None: this is the caller's input of the same name, as it is."""


class ColumnRule(Record):
    """What the source makes of one column's values. It is for people; no loader reads it."""

    name: str
    input: str
    column: int = 0
    categories: tuple[str | int | float, ...] | None = None
    """The values that the model knows, after the string operations that `cleaning` names."""
    cleaning: tuple[str, ...] = ()
    missing: Literal["rejected", "answered", "filled"] | None = None
    """None where the type has no missing value. `filled`: it is taken for the text `fill`."""
    fill: str | None = None
    unseen: Literal["rejected", "answered"] | None = None
    """For a value that is not among the `categories`."""


class Guard(Record):
    """A test in the graph, for whose failure the loader raises."""

    reason: str
    is_limit: bool = False
    """The source answers such a row. Otherwise it raises too."""


class Calling(Record):
    """How the source's pyfunc is called and what it returns; the export's pyfunc does the same."""

    batched: bool = True
    """The first axis of every input and output counts rows, and rows do not affect each other."""
    most_rows: int | None = None
    """More rows are run in several calls, since the graph holds many values for each."""
    returns: Literal["tensor", "dict", "list", "frame"] = "tensor"
    returned: tuple[str, ...] = ()
    """The outputs that the pyfunc returns; all of them when empty."""
    frame_for_frame: bool = False
    """A DataFrame is answered with a DataFrame."""
    frame_columns: tuple[str, ...] | None = None
    """Column names for a single output that is returned as a DataFrame."""
    object_strings: bool = True
    """Strings are returned in an array of objects, and not in one of NumPy's string type."""
    log: bool = False
    """The pyfunc returns the logarithm of the output (`predict_log_proba`)."""
    sparse_gaps: Literal["zero", "missing", "refused"] = "zero"
    """What the pyfunc takes the values for that a sparse matrix leaves out."""
    index: Literal["any", "rising", "from_zero"] = "any"
    """What a frame's index must be like: with any other, the source's code mixes rows up."""
    params: dict[str, Any] = {}
    """The signature's params that the graph has built in. The loader raises for other values."""
    adapter: str | None = None
    """A `module:Class` of the runtime that replaces `pyfunc.DefaultAdapter`."""
    settings: dict[str, Any] = {}
    """What that adapter needs to know."""


class Tolerance(Record):
    """`|got - want| <= rtol * |want| + atol * scale`; `agreement` applies to int8 labels."""

    rtol: float
    atol: float
    agreement: float | None = None


class OutputCheck(Record):
    """How one output compared with the source's."""

    name: str
    passed: bool
    max_abs_error: float | None = None
    scale: float | None = None
    tolerance_used: float | None = None
    """The largest error over the error allowed at its place: at most 1 passes."""
    worst_rows: tuple[str, ...] = ()
    """The rows with the largest errors, worst first, such as `samples[12]`."""
    row_errors: tuple[float, ...] = ()
    """`tolerance_used` for each row, largest first, thinned to about a hundred values."""
    agreement: float | None = None
    """For labels: the share of rows that agree."""


class EdgeKind(Record):
    """What became of the edge rows of one kind."""

    kind: str
    compared: int = 0
    left_out: int = 0
    """The source's answer is not finite, is unspecified, or is lost in rounding."""
    rejected: int = 0
    """The source raises, so the export must give no finite answer."""
    limited: int = 0
    """Outside the export's `limits`."""
    differing: int = 0


class Limit(Record):
    """What one input must keep to. The loader raises for anything else."""

    input: str
    reason: str
    columns: tuple[int, ...] | None = None
    """The places on the input's last axis that this is about; all of them when None."""
    axis: int | None = None
    """`low`, `high` and `excluded` are about the size of this axis, and not the values."""
    period: int | None = None
    """They are about the remainder of that size by this number."""
    over_axis: int | None = None
    """They are about that size divided by the size of this axis."""
    times_axis: int | None = None
    """They are about the product of that size and the size of this axis."""
    low: int | float | None = None
    high: int | float | None = None
    nan: bool = True
    infinity: bool = True
    """False where that value is not allowed."""
    values: tuple[int | float | str, ...] | None = None
    """The only values that are allowed, beside NaN."""
    excluded: tuple[int | float, ...] = ()
    """Single values that are not allowed."""


class Accuracy(Record):
    """What an fp16 or int8 export loses on held-out labelled samples. 0.01 is one point."""

    truth: str
    """The name of their column of true answers."""
    output: str
    rows: int
    source: float
    export: float
    lost: int
    gained: int
    """The rows that only the source gets right, and those that only the export does."""
    drop: float
    low: float
    high: float
    confidence: float
    """That of the paired interval from `low` to `high`, around `drop`."""
    max_drop: float
    agreement: float
    """The share of rows in which the export gives the source's class."""


class Check(Record):
    """The evidence that an export gives the source's answers, or that it does not."""

    executed_on: Place
    rows: int
    max_abs_error: float | None
    passed: bool = True
    batch_sizes: tuple[int, ...] = ()
    tolerance: Tolerance | None = None
    outputs: tuple[OutputCheck, ...] = ()
    problem: Shown | None = None
    warnings: tuple[Shown, ...] = ()
    runs: tuple[str, ...] = ()
    """Where several builds were run (one for each ABI, say): a line on each."""
    revision: int = 1
    """The `CHECK_REVISION` of the release that judged it."""
    edges: tuple[EdgeKind, ...] = ()
    skipped: tuple[str, ...] = ()
    """The kinds of edge row that `check.skip` says never occur."""
    accuracy: Accuracy | None = None


class LibrarySize(Record):
    """One ABI's library in an `android` export."""

    abi: str
    size_bytes: int
    winograd_bytes: int = 0
    """What it would lose with direct convolutions."""

    @property
    def growth(self) -> float | None:
        """The factor by which Winograd has grown it, where that is nearer to 2 than to 1."""
        factor = self.size_bytes / max(self.size_bytes - self.winograd_bytes, 1)
        return factor if factor >= 1.5 else None


class SourceInfo(Record):
    """The model that an export was made from."""

    uri: Shown
    flavor: str
    model_id: str | None = None
    run_id: str | None = None
    quantized: bool = False
    """It computes in 8 bits, so its exports are judged by the rule for int8."""
    identity: str | None = None
    """Its model id or content hash. Unlike the URI, this never comes to mean another model."""


class Manifest(Record):
    """The content of `export.json`."""

    format_version: int = FORMAT_VERSION
    target: str
    label: str
    key: str
    source: SourceInfo
    options: Annotated[dict[str, Any], PlainSerializer(redact_values)]
    converters: dict[str, str]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    calling: Calling
    runner: str | None = None
    """The class in the export's `code/` folder that runs it, as `module:Class`."""
    details: dict[str, Any] = {}
    """Facts that belong to one target, such as the library's name."""
    limits: tuple[Limit, ...] = ()
    """Inputs that the source answers, and that this target's runtime cannot answer rightly."""
    rejected: tuple[Limit, ...] = ()
    """Inputs for which the source itself raises."""
    graph_inputs: tuple[GraphInput, ...] | None = None
    """What the graph takes, where the loader computes that from `inputs`."""
    column_rules: tuple[ColumnRule, ...] = ()
    guards: tuple[Guard, ...] = ()
    """Except in ONNX, a graph with guards has a last output `runtime.guards.GUARD_OUTPUT`."""
    libraries: tuple[LibrarySize, ...] = ()
    notes: tuple[Shown, ...] = ()
    warnings: tuple[Shown, ...] = ()
    check: Check | None = None
    files: dict[str, str] = {}
    """The SHA-256 of each file, by its path in the folder."""

    @property
    def precision(self) -> Precision:
        chosen: Precision = self.options.get(self.target, {}).get("precision", "fp32")
        return chosen

    @property
    def inputs_by_column(self) -> tuple[TensorSpec, ...]:
        """The inputs as the source has them, and as `limits` and `rejected` name them."""
        return tuple(part for spec in self.inputs for part in spec.parts or (spec,))

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_text(self.model_dump_json(indent=2) + "\n", "utf-8")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / MANIFEST_FILE
        try:
            content = json.loads(path.read_text("utf-8"))
            version = content.get("format_version") if isinstance(content, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade mlflow-export."
                )
            return cls.model_validate(content)
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(
                f"{folder} is not an export: it has no {MANIFEST_FILE}. "
                "Name an export's URI or folder; `mlflow-export list MODEL` shows them."
            ) from None
        except (OSError, ValueError, RecursionError, ValidationError) as error:
            raise UsageError(
                f"Cannot read {path}: {summarize(error, 300)}. Download the export again."
            ) from None

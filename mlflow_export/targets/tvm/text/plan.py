"""Decides whether a library takes text, and compiles the functions that do."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.reading import Reading
from mlflow_export.targets.tvm.interface import Interface, Text, render
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain

TOKENIZER_FILE = Path("tokenizer", "tokenizer.json")
SOURCES = NATIVE / "text"

_NEEDED = {"input_ids", "attention_mask"}


@dataclass(frozen=True)
class TextPlan:
    text: Text | None = None
    notes: tuple[str, ...] = ()
    asset: Path | None = None
    """The file that an app needs, since it must tokenize for itself."""


def plan_text(job: ConvertJob, interface: Interface, has_assets: bool) -> TextPlan:
    if not (job.folder / TOKENIZER_FILE.parent).is_dir():
        return TextPlan()
    try:
        reading = _reading(job)
        text = _text(job, interface, reading)
    except UnsupportedError as error:
        note = f"The library takes token ids and no text, because {error}."
        if not (path := job.folder / TOKENIZER_FILE).is_file():
            return TextPlan(notes=(f"{note} The tokenizer's files are in {path.parent.name}/.",))
        asset = f"the AAR's asset mlflow_export/{interface.name}/{path.name}"
        note += f" The tokenizer is {asset if has_assets else TOKENIZER_FILE}."
        return TextPlan(notes=(note,), asset=path)
    note = f"The library takes text of up to {text.max_tokens} tokens, and refuses a longer one."
    if (cut := reading.cut_at) and cut <= text.max_tokens:
        note = f"The library takes text, and cuts it at {cut} tokens as the source does."
    return TextPlan(text, (note,))


def _reading(job: ConvertJob) -> Reading:
    if not job.calling.settings.get("text"):
        raise UnsupportedError("its prompt repeats the text, or leaves it out")
    if not job.calling.settings["light"]:
        raise UnsupportedError("tokenizer.json alone does not give the source's tokens")
    return Reading(**job.calling.settings["text"])


def _text(job: ConvertJob, interface: Interface, reading: Reading) -> Text:
    # Not at the top: other models' exports need not wait for `tokenizers`.
    from mlflow_export.targets.tvm.text.reference import open_tokenizer
    from mlflow_export.targets.tvm.text.tables import write_tables

    tables = write_tables(open_tokenizer(job.folder / TOKENIZER_FILE), reading)
    inputs = interface.inputs
    names, shape = tuple(spec.name for spec in inputs), inputs[0].shape
    if not _NEEDED <= {*names} <= {*_NEEDED, "token_type_ids"}:
        raise UnsupportedError(f"its inputs ({', '.join(names)}) are not those of a padded text")
    if len(shape) != 2 or any((spec.dtype, spec.shape) != ("int64", shape) for spec in inputs):
        raise UnsupportedError("its inputs are not int64 matrices of one shape")
    if reading.pad_to and reading.pad_side != "right":
        raise UnsupportedError("the source pads on the left")
    if job.calling.settings.get("padding_matters") and reading.pad_to != shape[1]:
        raise UnsupportedError("padding changes the model's answers")
    if shape[0] > 1 and not interface.rows:
        raise UnsupportedError("the rows of its batch are not independent")
    return Text(
        inputs=names,
        length=shape[1],
        max_tokens=min(shape[1], reading.most or shape[1]),
        pad_id=job.calling.settings["pad_id"],
        pairs=reading.pairs,
        tables=tables,
    )


def compile_text(interface: Interface, toolchain: Toolchain) -> list[Path]:
    """Return the object files that define `<name>_tokenize` and `<name>_run_text`."""
    assert interface.text is not None
    (toolchain.work / "tokenizer.bin").write_bytes(interface.text.tables)
    entry = toolchain.work / "text_entry.c"
    entry.write_text(render("text/entry.c.j2", **vars(interface)))
    return [
        *map(toolchain.compile, sorted(SOURCES.glob("*.c"))),
        toolchain.compile(entry, [SOURCES]),
        toolchain.compile(SOURCES / "tables.S", [toolchain.work]),
    ]

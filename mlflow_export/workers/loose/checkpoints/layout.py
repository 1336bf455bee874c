"""Makes a model of MLflow's `pytorch` flavor from a file of torch's."""

from __future__ import annotations

import copy
import shutil
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np
import torch
from mlflow.models import ModelSignature
from mlflow.pytorch import pickle_module
from mlflow.types import Schema, TensorSpec
from torch.nn.utils import parametrize

from mlflow_export.errors import UsageError, summarize
from mlflow_export.jobs.loose import LooseJob
from mlflow_export.workers.loose.checkpoints import contents, factory, reading, ultralytics, weights
from mlflow_export.workers.loose.checkpoints.outside import warning_of_reads
from mlflow_export.workers.loose.description import describe

_PROGRAMS = {"torchscript": "model.pth", "pt2": "model.pt2"}
_WRAPPERS = ("DataParallel", "DistributedDataParallel", "OptimizedModule", "AveragedModel")
_NARROW = (torch.float16, torch.bfloat16)


def lay_out(job: LooseJob) -> None:
    reading.require_intact(job)
    (data := job.model / "data").mkdir()
    (data / "pickle_module_info.txt").write_text(pickle_module.__name__)
    if job.format in _PROGRAMS:
        _keep_program(job)
        return
    is_plain = job.options.factory is None and job.options.weights is None
    content = (
        ultralytics.load(job) if job.format == "ultralytics" and is_plain else reading.read(job)
    )
    warnings: list[str] = []
    with warning_of_reads(job, warnings):
        module, choice = _module_of(content, job)
    module, checkpoint = _for_inference(module), content if isinstance(content, Mapping) else {}
    normalization: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    if ultralytics.is_theirs(module):
        module.args = checkpoint.get("train_args") or getattr(module, "args", {})
        shape, normalization["preprocess"] = ultralytics.prepare(module)
        images = TensorSpec(np.dtype("float32"), (-1, *shape))
        fields["signature"] = ModelSignature(Schema([images])).to_dict()
    else:
        warnings += _warnings_of_the_rest(content, module, choice, job)
    if job.options.submodule is None and (names := contents.class_names([content, module])):
        normalization["labels"] = list(names)
    try:
        torch.save(module, data / "model.pth", pickle_module)
    except Exception as error:
        raise UsageError(
            f"The module for {job.shown} cannot be pickled, and so cannot be logged: "
            f"{summarize(error, 300)}\nHave source.factory leave that part out."
        ) from error
    _note_requirements(job, module)
    warning = " ".join(filter(None, (choice.warning, *warnings))) or None
    _describe(job, warning, {"normalization": normalization} if normalization else {}, fields)


def _keep_program(job: LooseJob) -> None:
    if job.options.factory is not None or job.options.weights is not None:
        raise UsageError(
            f"{job.shown} holds a whole program with its weights.\n"
            "Leave out source.factory and source.weights."
        )
    shutil.copyfile(job.file, kept := job.model / "data" / _PROGRAMS[job.format])
    torch.export.load(kept) if job.format == "pt2" else torch.jit.load(kept, "cpu")
    _describe(job, None, {}, {})


def _module_of(content: Any, job: LooseJob) -> tuple[torch.nn.Module, weights.Choice]:
    if not (held := dict(contents.weights_in(content))):
        raise UsageError(
            f"{job.shown} holds no model: there is no module and no state dict in its "
            f"{type(content).__name__}.\nName the file that has the weights."
        )
    is_lightning = isinstance(content, Mapping) and "pytorch-lightning_version" in content
    if job.options.factory is not None:
        module = (build := factory.builder(job, content))()
        if is_lightning:
            getattr(module, "on_load_checkpoint", id)(content)  # it may change the weights
            held = dict(contents.weights_in(content))
        module = module.float() if _is_narrow(module) else module
        choice = weights.fill(module, held, job.options.weights, job.shown)
        factory.disarm_unsaved(module, build)
        return module, choice
    # A loss is a module too, and a state dict beside a module may be newer than it.
    modules = {
        name: value
        for name, value in held.items()
        if isinstance(value, torch.nn.Module) and (len(held) == 1 or list(value.parameters()))
    }
    if not modules:
        example = "model:LitModel" if is_lightning else "model:build"
        raise UsageError(
            f"{job.shown} holds weights, and not the module that they belong to.\nName the class "
            f"or function that builds it: --set source.factory={example} "
            "--set source.code_paths=model.py"
        )
    if len(modules) == 1:
        ((name, module),) = modules.items()
        own = module.state_dict()
        if others := {n: v for n, v in held.items() if isinstance(v, Mapping) and own.keys() & v}:
            sets = copy.deepcopy({name: own, **others})  # they may share the module's memory
            return module, weights.fill(module, sets, job.options.weights, job.shown)
    choice = weights.choose(list(modules), job.options.weights, job.shown)
    return modules[choice.name], choice


def _for_inference(module: torch.nn.Module) -> torch.nn.Module:
    """In float32 on the CPU, without the wrappers and parametrizations that serve training."""
    module = _unwrapped(module).eval()
    for layer in list(module.modules()):
        for name in list(layer.parametrizations) if parametrize.is_parametrized(layer) else ():
            parametrize.remove_parametrizations(layer, name)  # with them torch does not pickle
        for name, value in vars(layer).items():
            if isinstance(value, torch.device) or (name == "device" and isinstance(value, str)):
                vars(layer)[name] = type(value)("cpu")
    return module.float() if _is_narrow(module) else module


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    if type(module).__name__ in _WRAPPERS:
        return _unwrapped(next(module.children()))
    for name, child in list(module.named_children()):
        if (inner := _unwrapped(child)) is not child:
            setattr(module, name, inner)
    return module


def _is_narrow(module: torch.nn.Module) -> bool:
    return any(parameter.dtype in _NARROW for parameter in module.parameters())


def _warnings_of_the_rest(
    content: Any, module: torch.nn.Module, choice: weights.Choice, job: LooseJob
) -> list[str]:
    if not (others := contents.left_out(content, choice.name, list(module.state_dict()))):
        return []
    listed = f"({', '.join(others[:12])}{', ...' * (len(others) > 12)})"
    # Lightning's own classes inherit one that does nothing.
    hooks = [kind for kind in type(module).mro() if "on_load_checkpoint" in vars(kind)]
    is_hooked = any(kind.__name__ != "CheckpointHooks" for kind in hooks)
    if is_hooked and job.options.factory and "pytorch-lightning_version" in content:
        return [
            f"Of the file's other items {listed}, the export has those that on_load_checkpoint "
            "restores and forward uses. If your code applies any others, it still must."
        ]
    return [
        "Of the file, only the weights are exported. If your code applies any of the rest "
        f"{listed}, it still must."
    ]


def _note_requirements(job: LooseJob, module: torch.nn.Module) -> None:
    """The module was pickled here, so these are the versions that it needs."""
    kinds = {kind for layer in module.modules() for kind in type(layer).mro()}
    tops = {kind.__module__.partition(".")[0] for kind in kinds}
    tops -= {"torch", *sys.stdlib_module_names, *(path.stem for path in job.model.glob("code/*"))}
    homes = metadata.packages_distributions() if tops else {}
    names = sorted({"torch", *(name for top in tops for name in homes.get(top, ()))})
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
    (job.model / "requirements.txt").write_text("\n".join(["mlflow", "cloudpickle", *pins, ""]))


def _describe(
    job: LooseJob, warning: str | None, notes: dict[str, Any], fields: dict[str, Any]
) -> None:
    settings = {"model_data": "data", "pytorch_version": str(torch.__version__)}
    pyfunc = {"data": "data", "pickle_module_name": pickle_module.__name__}
    describe(job, "pytorch", settings, pyfunc, warning, notes, **fields)

"""Chooses among a checkpoint's sets of weights, and loads one into a module whole, or refuses."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mlflow_export.errors import UsageError, suggest
from mlflow_export.workers.loose.checkpoints.contents import OF_TRAINING, Held

# What DataParallel, AveragedModel, torch.compile, FSDP, Fabric and checkpointing put in a name.
_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_forward_module|_(fsdp|checkpoint)_wrapped_module)\."
)
_BOOKKEEPING = re.compile(r"(^|\.)(n_averaged|initted|step|num_batches_tracked)$")
_OF_LOSSES = re.compile(r"[^.]*(loss|criterion|metric)[^.]*\.", re.IGNORECASE)
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Choice:
    name: str
    """The dotted keys that lead to the weights."""
    warning: str | None


def choose(
    names: Sequence[str], wanted: str | None, shown: str, unstarted: Sequence[str] = ()
) -> Choice:
    """Of sets that would all do. An average of the weights is kept in order to be deployed."""
    listed = ", ".join(f"'{name}'" for name in names)
    if wanted is not None:
        if wanted not in names:
            hint = "It has one set; leave that out." if names == [""] else suggest(wanted, names)
            raise UsageError(f"{shown} has no weights '{wanted}' for source.weights. {hint}")
        return Choice(wanted, None)
    if len(names) == 1:
        return Choice(names[0], None)
    averaged = [name for name in names if _AVERAGED.search(name)]
    plain = [name for name in names if name not in averaged]
    best = [name for name in averaged if not name.startswith(tuple(unstarted))] or plain
    if len(best) != 1 or len(plain) > 1:
        raise UsageError(
            f"{shown} holds several sets of weights: {listed}.\n"
            "Choose one with --set source.weights=NAME."
        )
    return Choice(
        best[0],
        f"Of the file's weights ({listed}), '{best[0]}' were exported. "
        "Choose others with --set source.weights=NAME.",
    )


@dataclass(frozen=True)
class _Trial:
    name: str
    tensors: Mapping[str, Any]
    """By the module's own names."""
    faults: Sequence[str]
    prefix: str = ""


def fill(
    module: torch.nn.Module, held: Mapping[str, Held], wanted: str | None, shown: str
) -> Choice:
    """Load the set that fits. With `wanted`, that may be a part of a set, such as its backbone."""
    sets = {name: _tensors(value, module) for name, value in held.items()}
    trials = [t for name, tensors in sets.items() for t in _trials(module, name, tensors, wanted)]
    if wanted is not None:  # a set's name also stands for the parts of it
        choose([*dict.fromkeys([*sets, *(trial.name for trial in trials)])], wanted, shown)
        named = [trial for trial in trials if trial.name == wanted]
        inside = [trial for trial in trials if trial.name.startswith(f"{wanted}.")]
        trials = named if any(not trial.faults for trial in named) else named + inside
    if not (fitting := {trial.name: trial for trial in trials if not trial.faults}):
        raise _misfit(module, trials, shown)
    unstarted = [name for name, tensors in sets.items() if int(tensors.get("n_averaged", 1)) == 0]
    first, *rest = fitting.values()
    are_alike = all(_are_alike(first.tensors, trial.tensors) for trial in rest)
    choice = choose([first.name] if are_alike else list(fitting), None, shown, unstarted)
    _load(module, fitting[choice.name].tensors)
    notes = [choice.warning]
    if wanted is None and fitting[choice.name].prefix:
        notes.append(
            f"The weights are those of '{choice.name}', inside a larger module. What that module "
            "does around it, such as scaling the input, is not in the export."
        )
    if wanted is None and (others := [name for name in sets if not _is_in(name, fitting)]):
        notes.append(f"The file's other tensors ({_few(others)}) are not in the export.")
    return Choice(choice.name, " ".join(filter(None, notes)) or None)


def _are_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(_holds(first[key], second[key]) for key in first)


def _is_in(name: str, fitting: Mapping[str, _Trial]) -> bool:
    return any(f"{other}.".startswith(f"{name}.") or not name for other in fitting)


def _tensors(held: Held, module: torch.nn.Module) -> Mapping[str, Any]:
    """Without the notes that some put among the weights, such as the epoch."""
    if isinstance(held, torch.nn.Module):
        return held.state_dict()
    own = module.state_dict()
    kept = collections.OrderedDict(
        (key, value)
        for key, value in held.items()
        if key in own
        or "." in str(key)
        or (isinstance(value, torch.Tensor) and (value.ndim or not OF_TRAINING.search(str(key))))
    )
    vars(kept).update(getattr(held, "__dict__", {}))  # the layers' versions
    return kept


def _trials(
    module: torch.nn.Module, name: str, tensors: Mapping[str, Any], wanted: str | None
) -> list[_Trial]:
    """The set as it is, else without wrappers' names, else each part of it under a prefix."""
    exact = _Trial(name, tensors, _load(module, tensors))
    own = {_WRAPPERS.sub("", key): key for key in module.state_dict()}
    bare = {_WRAPPERS.sub("", str(key)): value for key, value in tensors.items()}
    if not exact.faults or len(own) < len(module.state_dict()) or len(bare) < len(tensors):
        return [exact]
    trials = []
    for prefix in dict.fromkeys(["", *_prefixes(bare, own)]):
        part = {key.removeprefix(prefix): v for key, v in bare.items() if key.startswith(prefix)}
        part = {own.get(key, key): value for key, value in part.items()}
        dotted = f"{name}.{prefix}".strip(".")
        trials.append(_Trial(dotted, part, _load(module, part), prefix))
    if not trials[0].faults:
        return trials[:1]
    whole = tuple(trial.prefix for trial in trials if not trial.faults)
    beside = [
        key
        for key in bare
        if not (key.startswith(whole) or _BOOKKEEPING.search(key) or _OF_LOSSES.match(key))
    ]
    for number, trial in enumerate(trials):
        if beside and not trial.faults and trial.name != wanted:
            fault = (
                f"only '{trial.name}' fits, and the file also has {_few(beside)}; to export that "
                f"part alone, add --set source.weights={trial.name}"
            )
            trials[number] = _Trial(trial.name, trial.tensors, [fault], trial.prefix)
    return trials


def _prefixes(keys: Mapping[str, Any], own: Mapping[str, str]) -> Iterator[str]:
    """Those under which the file has most of the module's names."""
    counts = collections.Counter(
        key[: dot.end()]
        for key in keys
        for dot in re.finditer(r"\.", key)
        if key[dot.end() :] in own
    )
    return (prefix for prefix, count in counts.items() if 2 * count > len(own))


def _load(module: torch.nn.Module, tensors: Mapping[str, Any]) -> list[str]:
    """Returns what does not fit. torch is asked, since layers rename older versions' weights."""
    try:
        missing, unexpected = module.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        lines = [line.strip().rstrip(". ") for line in str(error).splitlines()[1:]] or [str(error)]
        return [lines[0] + f" (and {len(lines) - 1} more)" * (len(lines) > 1)]
    state = module.state_dict(keep_vars=True)
    given = {key: tensor for key, tensor in state.items() if key in tensors}
    loaded = {id(tensor) for tensor in given.values()}  # safetensors keeps a tied weight once
    missing = [k for k in missing if id(state.get(k)) not in loaded and not _BOOKKEEPING.search(k)]
    unexpected = [key for key in unexpected if not _BOOKKEEPING.search(key)]
    changed = [key for key, tensor in given.items() if not _holds(tensor, tensors[key])]
    faults = {
        "the file lacks {}": missing,
        "the module has no place for {}": unexpected,
        "the module has another type for {}, or ties it to another weight": changed,
    }
    return [text.format(_few(keys)) for text, keys in faults.items() if keys]


def _holds(own: Any, given: Any) -> bool:
    """torch casts 8-bit weights without their scale, and of two tied weights keeps the last."""
    if not isinstance(own, torch.Tensor) or own.is_quantized or own.layout != torch.strided:
        return True
    if own.is_floating_point() and given.dtype in (torch.int8, torch.float8_e4m3fn):
        return False
    if own.is_floating_point() and given.is_floating_point():
        given = given.to(own.dtype)
    own, given = own.detach().flatten(), given.flatten()
    return bool(((own == given) | (given != given)).all())


def _misfit(module: torch.nn.Module, trials: Sequence[_Trial], shown: str) -> UsageError:
    own = module.state_dict().keys()
    nearest = max(trials, key=lambda t: (len(own & t.tensors.keys()), -len(t.tensors)))
    which = f" '{nearest.name}'" if nearest.name else ""
    return UsageError(
        f"The weights{which} in {shown} do not fit the {type(module).__name__} that source.factory "
        f"builds: {'; '.join(nearest.faults)}.\nName a factory that builds the module as it was "
        "trained, with the same sizes and number of classes."
    )


def _few(names: Sequence[str]) -> str:
    return ", ".join(f"'{n}'" for n in names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)

"""Translates other tools' files into the form of `meta_data.json`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlflow_export.errors import UsageError, summarize
from mlflow_export.normalization.schema import STATISTICS

_HUGGING_FACE_KEYS = {
    "image_processor_type",
    "feature_extractor_type",
    "do_normalize",
    "do_rescale",
    "do_resize",
    "rescale_factor",
}
# Keys of ours that a user may add to a Hugging Face or timm file.
_ADDED_KEYS = ("labels", *(key for key in STATISTICS if key not in ("image_mean", "image_std")))
_ANOMALIB_RANGES = {"pred_scores": "image", "anomaly_maps": "pixel", "box_scores": None}
_NO_EFFECT = ("ToTensorV2", "ToTensor", "ToRGB", "NoOp")
PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
_OPENCV_FILTERS = {0: "nearest", 1: "bilinear", 2: "bicubic", 3: "area", 4: "lanczos"}
# These image processors resize to another size than their settings seem to say.
_OWN_WAYS = ("Levit", "Perceiver")


def translate(content: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Take ours, anomalib's, a Hugging Face `preprocessor_config.json` or a timm config."""
    try:
        mean = content.get("image_mean")
        if "pretrained_cfg" in content or {"input_size", "mean"} <= set(content):
            theirs = _from_timm(content)
        elif _HUGGING_FACE_KEYS & set(content) or (isinstance(mean, list) and "size" in content):
            steps = _from_hugging_face(content, what)
            theirs = {"preprocess": steps | _hugging_face_resizing(content)}
        else:
            return _from_anomalib(content, what)
        added = {key: content[key] for key in _ADDED_KEYS if key in content}
        preprocess = theirs["preprocess"] | (content.get("preprocess") or {})
        return theirs | added | {"preprocess": preprocess}
    except KeyError as error:
        raise UsageError(f"Cannot use {what}: it lacks the key {error}. Add it.") from None
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise UsageError(
            f"Cannot use {what}: a size or a transform has an unexpected form ({summarize(error)})."
            " Write it as `preprocess`, with mean, std, scale and size."
        ) from None


def _from_timm(content: Mapping[str, Any]) -> dict[str, Any]:
    config = content.get("pretrained_cfg", content)
    preprocess = {key: config[key] for key in ("mean", "std") if key in config}
    preprocess |= {"scale": 1 / 255, "layout": "NCHW"}
    if "input_size" in config:
        channels, *size = config["input_size"]
        preprocess |= {"size": size, "color": "GRAY" if int(channels) == 1 else "RGB"}
    if config.get("crop_pct"):
        keep_aspect = config.get("crop_mode", "center") != "squash"
        preprocess |= {"crop": min(float(config["crop_pct"]), 1.0), "keep_aspect": keep_aspect}
    has_border = config.get("crop_mode") == "border"
    preprocess["library"] = "timm with crop_mode=border" if has_border else "timm"
    if config.get("interpolation"):
        preprocess["interpolation"] = str(config["interpolation"])
    labels = content.get("label_names") or config.get("label_names")
    return {"preprocess": preprocess} | ({"labels": labels} if labels else {})


def _from_hugging_face(config: Mapping[str, Any], what: str) -> dict[str, Any]:
    if "sampling_rate" in config:
        raise UsageError(
            f"Cannot use {what}: it has 'sampling_rate', so it prepares sound, and `preprocess` "
            "describes images. Leave it out."
        )
    for key, value in config.items():
        if str(key).startswith("do_") and isinstance(value, str):  # "false" would count as true
            raise UsageError(f"Cannot use {what}: '{key}' is {value!r:.60}. Give true or false.")
    scale = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1.0
    flips = config.get("do_flip_channel_order", config.get("do_flip_channels"))
    color = "BGR" if flips else "RGB"
    preprocess: dict[str, Any] = {"scale": scale, "layout": "NCHW", "color": color}
    if config.get("do_normalize", "image_mean" in config):
        preprocess |= {"mean": config["image_mean"], "std": config["image_std"]}
    if config.get("rescale_offset"):  # one is subtracted after scaling
        preprocess["mean"] = [mean + 1 for mean in preprocess.get("mean", [0])]
    if config.get("include_top"):  # EfficientNet's processor divides by the deviation once more
        once = preprocess.get("std", [1] * len(config["image_std"]))
        preprocess["std"] = [a * b for a, b in zip(once, config["image_std"], strict=True)]
    size = config.get("size") if config.get("do_resize", True) else None
    if isinstance(size, Mapping):
        size = {key: value for key, value in size.items() if value is not None}
        size = size if {"height", "shortest_edge"} & set(size) else None  # bounds are no size
    is_number = not isinstance(size, Mapping | list | tuple)
    by_edge = is_number or "shortest_edge" in (size or ())
    if config.get("do_center_crop") and config.get("crop_size"):
        preprocess["size"] = cut = _pair(config["crop_size"])
        if size is not None:
            whole = [side / float(config.get("crop_pct") or 1) for side in _pair(size)]
            shares = [min(part / side, 1.0) for part, side in zip(cut, whole, strict=True)]
            preprocess |= {"crop": min(shares) if by_edge else shares, "keep_aspect": by_edge}
    elif size is not None and config.get("crop_pct"):
        preprocess["size"] = _pair(size)
        if preprocess["size"][0] < 384:  # from that size on, ConvNeXt's processor does not crop
            preprocess |= {"crop": config["crop_pct"], "keep_aspect": True}
    elif size is not None and (not by_edge or (is_number and "max_size" not in config)):
        preprocess["size"] = _pair(size)  # a bound on the edges alone, as DETR has, is no size
    return preprocess


def _hugging_face_resizing(config: Mapping[str, Any]) -> dict[str, str]:
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type"))
    size, crop = config.get("size"), config.get("do_center_crop") and config.get("crop_size")
    if isinstance(size, Mapping):
        size = [side for side in size.values() if side is not None]
    pads = crop and size and config.get("do_resize", True) and min(_pair(crop)) > max(_pair(size))
    is_unusual = kind.startswith(_OWN_WAYS) or config.get("keep_aspect_ratio") or pads
    found = {"library": f"transformers' {kind}" if is_unusual else "transformers"}
    if (number := config.get("resample")) is not None:
        found["interpolation"] = PILLOW_FILTERS.get(number, str(number))
    return found


def _pair(size: Any) -> list[float]:
    if isinstance(size, Mapping):
        size = [size["height"], size["width"]] if "height" in size else size["shortest_edge"]
    return [float(side) for side in (size if isinstance(size, list | tuple) else (size, size))]


def _from_anomalib(content: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Our own form is anomalib's, with more keys."""
    translated = {key: value for key, value in content.items() if key not in ("task", "transform")}
    for name, level in _ANOMALIB_RANGES.items():
        nested = translated.pop(name, None) or {}
        for end in ("min", "max"):
            value = translated.pop(f"{name}.{end}", nested.get(end))
            if level and value is not None:
                translated[f"{level}_{end}"] = value
    if isinstance(transform := content.get("transform"), Mapping) and transform:
        own = translated.get("preprocess") or {}
        translated["preprocess"] = _from_albumentations(transform, what) | own
    return translated


def _from_albumentations(transform: Mapping[str, Any], what: str) -> dict[str, Any]:
    preprocess: dict[str, Any] = {"layout": "NCHW", "color": "RGB"}
    for step in transform.get("transform", transform)["transforms"]:
        kind = step["__class_fullname__"].rpartition(".")[2]
        if kind in ("Resize", "CenterCrop"):
            size = [step["height"], step["width"]]
            if kind == "CenterCrop" and "size" in preprocess:
                preprocess["crop"] = [a / b for a, b in zip(size, preprocess["size"], strict=True)]
            preprocess["size"] = size
            if kind == "Resize":
                number = step.get("interpolation", 1)
                name = _OPENCV_FILTERS.get(number, str(number))
                preprocess |= {"library": "opencv", "interpolation": name}
        elif kind == "Normalize":
            scale = 1 / step.get("max_pixel_value", 255)
            preprocess |= {"mean": step["mean"], "std": step["std"], "scale": scale}
        elif kind == "ToFloat":
            preprocess["scale"] = 1 / (step.get("max_value") or 255)
        elif kind not in _NO_EFFECT:
            raise UsageError(
                f"Cannot use {what}: 'transform' has the step {kind}, which `preprocess` cannot "
                "describe. Remove that step from the file, and apply it before the model."
            )
    return preprocess

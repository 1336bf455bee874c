"""torchvision's Faster R-CNN, as a graph with a fixed number of proposals.

The candidates that the check goes by come from the model's own proposal network and pooling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from mlflow_export.graphs.onnx.add_detection import choose, count_taking_part, taking_part
from mlflow_export.graphs.onnx.builder import Builder, Tensor
from mlflow_export.graphs.onnx.splicing import splice
from mlflow_export.normalization.detection import Candidates, Selection
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.sources.detector import Size
from mlflow_export.sources.torch.detectors.base import DISTURBANCES, step_to_onnx, with_noise
from mlflow_export.sources.torch.detectors.transform import TorchvisionDetector, decoded

_LEAST_SIDE = 1e-2  # of a detection
_STEP = 1e-7


class FasterRcnn(TorchvisionDetector):
    @property
    def thresholds(self) -> Any:
        return self.module.roi_heads

    def bind(self, size: Size) -> Selection:
        selection, rpn, heads = super().bind(size), self.module.rpn, self.module.roi_heads
        if heads.has_mask() or heads.has_keypoint():
            self.warnings = ("embed=postprocess gives boxes alone, without masks or keypoints.",)
        self._anchors = rpn.anchor_generator(self.listed, [*self.features.values()])[0]
        first = Selection(
            score=rpn.score_thresh - _STEP,  # it keeps a score that equals this
            overlap=rpn.nms_thresh,
            most=rpn.post_nms_top_n(),
            top=rpn.pre_nms_top_n(),
            levels=self.places_by_level(len(self._anchors)),
        )
        most = min(first.most, count_taking_part(first, 1, len(self._anchors)))
        self._first = first.model_copy(update={"most": most})
        return selection.model_copy(update={"first_label": 1})

    def propose(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        listed = self.module.transform([images[0]])[0]
        features = self.levels(listed.tensors)
        (found,) = self.module.rpn(listed, features)[0]
        proposals = torch.nn.functional.pad(found, (0, 0, 0, self._first.most - len(found)))
        pooled = self.module.roi_heads.box_roi_pool(features, [proposals], listed.image_sizes)
        return self._second_stage(
            pooled, proposals, (torch.arange(len(proposals)) < len(found)).float()
        )

    def disturbed(self, image: np.ndarray) -> Iterator[Candidates]:
        for size in DISTURBANCES:

            def disturb(_module: Any, _inputs: Any, answer: Any, size: float = size) -> Any:
                return tuple([with_noise(level, size) for level in kind] for kind in answer)

            with self.module.rpn.head.register_forward_hook(disturb):
                found = self.candidates(image)
            yield found

    def to_onnx(self, spec: TensorSpec, scratch: Path) -> ir.Model:
        spec = spec.model_copy(update={"shape": (1, *spec.shape[1:])})
        model = step_to_onnx(self.module, self._first_stage, (spec,), scratch)
        builder, first = Builder(model.graph), self._first
        builder.scope = "proposals"
        boxes, logits, *features = (builder.wrap(own, np.float32) for own in model.graph.outputs)
        boxes, logits, _, places = taking_part(boxes, logits, first, (1, 1, len(self._anchors)))
        sides = (boxes.slice(2, 4, 2) - boxes.slice(0, 2, 2)).reduce("Min", 2)
        # As in torchvision, probabilities that round alike stay in the order of levels and logits.
        scores = logits.sigmoid().replace(sides < self.module.rpn.min_size, first.score)
        assert places is not None
        levels = places.look_up(np.repeat(np.arange(len(first.levels)), first.levels), np.int64)
        boxes, scores, _ = choose(boxes, scores, levels, first, len(first.levels))
        proposals, valid = boxes.reshape(-1, 4), (scores > first.score).cast(np.float32).reshape(-1)
        pool = self.module.roi_heads.box_roi_pool
        channels = next(iter(self.features.values())).shape[1]
        rows = {"pooled": (channels, *pool.output_size), "proposals": (4,), "valid": ()}
        specs = [
            TensorSpec(name=n, dtype="float32", shape=(first.most, *s)) for n, s in rows.items()
        ]
        second = step_to_onnx(self.module.roi_heads, self._second_stage, tuple(specs), scratch)
        pooled = self._pooled(dict(zip(self.features, features, strict=True)), proposals)
        builder.scope = "box_head"
        results = splice(builder, second, [pooled, proposals, valid])
        model.graph.outputs.clear()
        model.graph.outputs.extend(tensor.value for tensor in results)
        return model

    def _first_stage(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        """Every anchor's box and logit, and the features."""
        features, rpn = [*self.levels(self.transformed(images)).values()], self.module.rpn
        logits, codes = (
            torch.cat([level.permute(0, 2, 3, 1).reshape(1, -1, width) for level in kind], dim=1)
            for kind, width in zip(rpn.head(features), (1, 4), strict=True)
        )
        boxes = self.clipped(decoded(rpn.box_coder, codes, self._anchors))
        return boxes[:, None], logits.transpose(1, 2), *features

    def _pooled(self, features: dict[str, Tensor], proposals: Tensor) -> Tensor:
        """Each proposal is pooled from the level that suits its area."""
        pool = self.module.roi_heads.box_roi_pool
        used = [tensor for name, tensor in features.items() if name in pool.featmap_names]
        mapper, builder = pool.map_levels, proposals.builder  # its first call has set them
        sides = proposals.slice(2, 4, 1) - proposals.slice(0, 2, 1)
        areas = (sides.take([0]) * sides.take([1])).reshape(-1, 1, 1, 1)
        images, pooled = builder.constant(np.zeros(self._first.most, np.int64)), None
        levels = range(mapper.k_min, mapper.k_max + 1)
        for level, feature, scale in zip(levels, used, pool.scales, strict=False):
            own = builder.op(
                "RoiAlign",
                feature,
                proposals,
                images,
                coordinate_transformation_mode="output_half_pixel",
                output_height=pool.output_size[0],
                output_width=pool.output_size[1],
                sampling_ratio=max(pool.sampling_ratio, 0),
                spatial_scale=float(scale),
            )
            least_side = mapper.s0 * 2 ** (level - mapper.lvl0 - mapper.eps)
            pooled = own if pooled is None else pooled.replace(areas >= least_side**2, own)
        assert pooled is not None
        return pooled

    def _second_stage(
        self, pooled: torch.Tensor, proposals: torch.Tensor, valid: torch.Tensor
    ) -> Sequence[torch.Tensor]:
        heads = self.module.roi_heads
        logits, codes = heads.box_predictor(heads.box_head(pooled))
        codes = codes.reshape(len(codes), -1, 4)[:, 1:].transpose(0, 1)
        boxes = self.clipped(decoded(heads.box_coder, codes, proposals))
        has_area = (boxes[..., 2:] - boxes[..., :2]).amin(-1) >= _LEAST_SIDE
        return self.outer(boxes)[None], (logits.softmax(-1)[:, 1:].T * valid * has_area)[None]

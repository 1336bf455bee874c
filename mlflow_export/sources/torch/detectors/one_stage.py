"""torchvision's detectors that score a fixed set of anchors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from mlflow_export.normalization.detection import Selection
from mlflow_export.sources.detector import Size
from mlflow_export.sources.torch.detectors.transform import TorchvisionDetector, decoded

Head = Mapping[str, torch.Tensor]


class RetinaNet(TorchvisionDetector):
    def bind(self, size: Size) -> Selection:
        selection = super().bind(size)
        self.anchors = self.module.anchor_generator(self.listed, [*self.features.values()])[0]
        levels = self.places_by_level(len(self.anchors))
        return selection.model_copy(update={"top": self.module.topk_candidates, "levels": levels})

    def propose(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        head = self.module.head([*self.levels(self.transformed(images)).values()])
        boxes = self.outer(self.clipped(self.boxes(head["bbox_regression"])))
        return boxes[:, None], self.scores(head).transpose(1, 2)

    def boxes(self, codes: torch.Tensor) -> torch.Tensor:
        return decoded(self.module.box_coder, codes, self.anchors)

    def scores(self, head: Head) -> torch.Tensor:
        return head["cls_logits"].sigmoid()


class Ssd(RetinaNet):
    def bind(self, size: Size) -> Selection:
        own = {"per": "class", "levels": (), "first_label": 1}
        return super().bind(size).model_copy(update=own)

    def scores(self, head: Head) -> torch.Tensor:
        return head["cls_logits"].softmax(-1)[..., 1:]


class Fcos(RetinaNet):
    def boxes(self, codes: torch.Tensor) -> torch.Tensor:
        """The codes are the distances from the anchor's centre to the four sides."""
        low, high = self.anchors[:, :2], self.anchors[:, 2:]
        unit = high - low if self.module.box_coder.normalize_by_size else torch.ones_like(low)
        return ((low + high) / 2).repeat(1, 2) + codes * torch.cat([-unit, unit], dim=1)

    def scores(self, head: Head) -> torch.Tensor:
        return (head["cls_logits"].sigmoid() * head["bbox_ctrness"].sigmoid()).sqrt()

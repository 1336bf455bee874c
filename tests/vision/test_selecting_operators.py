"""What torch's exporters write for masks and for torchvision's detection code, compiled."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
from torchvision import ops
from torchvision.models.detection import _utils, anchor_utils, faster_rcnn, image_list, ssd

from tests.compiler.counted import compared

pytestmark = pytest.mark.slow


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def sizes_as_in_torch(module, samples, folder, dynamo=False):
    """Compare with torch on each sample, and return the first output's lengths."""
    names, path = [f"x{n}" for n in range(len(samples[0]))], folder / "model.onnx"
    with torch.no_grad():
        torch.onnx.export(
            module.eval(), samples[0], path, input_names=names, dynamo=dynamo, opset_version=18
        )
        answers = [module(*sample) for sample in samples]
    feeds = [{n: x.numpy() for n, x in zip(names, own, strict=True)} for own in samples]
    with compared(onnx.load(path), feeds[0]) as library:
        for own, wanted in zip(feeds, answers, strict=True):
            for got, want in zip(library.run(own).values(), wanted, strict=True):
                np.testing.assert_allclose(got, want.numpy(), 1e-4, 1e-4, strict=True)
    return {len(own[0]) for own in answers}


def selections(dynamo, boxes, scores, image):
    mask = scores > 0
    kept, chosen = boxes[mask], scores[mask]
    rows, columns = torch.where(boxes > 12)
    if not dynamo:  # torch.export refuses these two functions' tests of a size.
        k = _utils._topk_min(chosen, 5, 0)
        apart = ops.batched_nms(kept, chosen, torch.nonzero(mask)[:, 0] % 3, 0.2)
    else:
        k = torch.sym_min(chosen.shape[0], 5)
        apart = ops.nms(kept, chosen, 0.6)
    best = kept[ops.nms(kept, chosen, 0.2)[:4]]
    changed = scores.clone()
    changed[mask] = chosen.cumsum(0)
    crops = ops.roi_align(image, [best], 2, spatial_scale=0.5, aligned=True)
    return kept, boxes[rows, columns], *chosen.topk(k), apart, changed, crops, chosen.sort()[0]


@pytest.mark.parametrize("dynamo", [False, True])
def test_masks_suppression_and_alignment(dynamo, tmp_path):
    torch.manual_seed(0)
    corners = torch.rand(12, 30, 2) * 10
    boxes = torch.cat([corners, corners + 1 + 8 * torch.rand(12, 30, 2)], -1)
    shifts = [0, -9, 9, -2, -1.5, -1, *[0] * 6]
    samples = [
        (own, torch.randn(30) + shift, torch.randn(1, 3, 10, 10))
        for own, shift in zip(boxes, shifts, strict=True)
    ]
    assert {0, 30} < sizes_as_in_torch(
        Function(partial(selections, dynamo)), samples, tmp_path, dynamo
    )


class SsdBoxes(torch.nn.Module):
    box_coder = _utils.BoxCoder((10.0, 10.0, 5.0, 5.0))
    score_thresh, nms_thresh, topk_candidates, detections_per_img = 0.2, 0.55, 30, 40

    def __init__(self):
        super().__init__()
        corners = torch.rand(200, 2) * 50
        self.anchors = torch.cat([corners, corners + 14], 1)

    def forward(self, offsets, logits):
        head = {"bbox_regression": offsets, "cls_logits": logits}
        (found,) = ssd.SSD.postprocess_detections(self, head, [self.anchors], [(64, 64)])
        return found["boxes"], found["scores"], found["labels"]


def test_the_postprocessing_of_ssd(tmp_path):
    torch.manual_seed(0)
    samples = [
        (torch.randn(1, 200, 4), torch.randn(1, 200, 4) + torch.tensor([background, 0, 0, 0]))
        for background in (0, 3, 4, 20)
    ]
    assert {0, 40} < sizes_as_in_torch(SsdBoxes(), samples, tmp_path)


class TwoStages(torch.nn.Module):
    """Faster R-CNN after its backbone, on two levels."""

    def __init__(self):
        super().__init__()
        backbone = torch.nn.Identity()
        backbone.out_channels = 4
        self.model = faster_rcnn.FasterRCNN(
            backbone,
            rpn_anchor_generator=anchor_utils.AnchorGenerator(((16,), (64,)), ((0.5, 2.0),) * 2),
            rpn_pre_nms_top_n_test=80,
            rpn_post_nms_top_n_test=50,
            box_roi_pool=ops.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32),
            box_head=faster_rcnn.TwoMLPHead(36, 16),
            box_predictor=faster_rcnn.FastRCNNPredictor(16, 4),
            box_score_thresh=0.4,
            box_detections_per_img=20,
        )

    def forward(self, fine, coarse):
        images = image_list.ImageList(torch.zeros(1, 3, 128, 128), [(128, 128)])
        features = {"0": fine, "1": coarse}
        proposals, _ = self.model.rpn(images, features)
        (found,), _ = self.model.roi_heads(features, proposals, images.image_sizes)
        return found["boxes"], found["scores"], found["labels"], proposals[0]


def test_both_stages_of_faster_r_cnn(tmp_path):
    torch.manual_seed(0)
    samples = [
        (scale * torch.randn(1, 4, 16, 16), scale * torch.randn(1, 4, 8, 8))
        for scale in (30, 0.5, 3, 6, 10)
    ]
    assert {0, 20} < sizes_as_in_torch(TwoStages(), samples, tmp_path)

"""Random candidates of a detector, and the kinds of rule that choose among them."""

import numpy as np

from mlflow_export.normalization.detection import Candidates, Selection

SELECTIONS = (
    Selection(score=0.5, overlap=0.5, most=30, per="place"),
    Selection(score=0.3, overlap=0.3, most=8, per="class", top=6, first_label=1),
    Selection(score=0.7, overlap=0.5, most=25, top=20, levels=(36, 4)),
    Selection(score=0.2, overlap=1, most=12, top=12),
)


def scattered(rng, boxes_a_place=1):
    """5 classes at 40 places, in an input of 100 x 100 pixels."""
    low = rng.uniform(0, 60, (boxes_a_place, 40, 2))
    boxes = np.concatenate([low, low + rng.uniform(20, 40, low.shape)], axis=2)
    scores = rng.permutation(200).reshape(5, 40) / 200 + 0.001
    return Candidates(boxes.astype(np.float32), scores.astype(np.float32))

"""Pictures of red boxes and blue discs, and a comparison of the boxes that are found in them."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.optimize import linear_sum_assignment

SIZES = ((64, 64), (96, 160), (131, 77), (40, 57))


def draw(rng, height, width):
    """An image, its shapes' corners, and their classes."""
    ground = Image.fromarray(rng.integers(60, 170, (3, 3, 3), np.uint8))
    pen = ImageDraw.Draw(image := ground.resize((width, height), Image.BILINEAR))
    boxes, labels = [], []
    for label in rng.integers(2, size=rng.integers(1, 4)):
        w, h = rng.uniform(0.2, 0.45, 2) * min(height, width)
        x, y = rng.uniform(0, width - w), rng.uniform(0, height - h)
        if not any(x < b[2] and b[0] < x + w and y < b[3] and b[1] < y + h for b in boxes):
            colour = rng.integers(0, 70, 3) + 185 * (np.arange(3) == 2 * label)
            (pen.rectangle, pen.ellipse)[label]([x, y, x + w, y + h], tuple(colour.tolist()))
            boxes.append([x, y, x + w, y + h])
            labels.append(label)
    return np.array(image), np.array(boxes, np.float32), np.array(labels)


def pictures(sizes=SIZES, seed=99):
    rng = np.random.default_rng(seed)
    return [draw(rng, *size)[0] for size in sizes]


def save_pictures(folder, sizes, seed=7):
    folder.mkdir()
    for number, picture in enumerate(pictures(sizes, seed)):
        Image.fromarray(picture).save(folder / f"{number}.png")
    return folder


def assert_same_boxes(got, boxes, scores, labels, pixels=0.05, score=1e-3):
    """`got` is a pyfunc's answer for one image."""
    boxes, scores, labels = map(np.asarray, (boxes, scores, labels))
    assert got["count"].tolist() == [len(scores)]
    assert got["boxes"].shape == (1, len(scores), 4)
    apart = np.abs(got["boxes"][0][:, None] - boxes).max(axis=2)
    ours, theirs = linear_sum_assignment(apart + 1e6 * (got["labels"][0][:, None] != labels))
    assert got["labels"][0][ours].tolist() == labels[theirs].tolist()
    np.testing.assert_allclose(got["boxes"][0][ours], boxes[theirs], atol=pixels)
    np.testing.assert_allclose(got["scores"][0][ours], scores[theirs], atol=score)

"""The two toolkits' rules for ignored regions. Each gives the boxes of an image that are not scored."""

from collections.abc import Callable

import numpy as np

from uavjax import boxes as geometry
from uavjax.types import Kind, Sample

Rule = Callable[[Sample, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a sample and the boxes detected in it, to masks of the hidden annotations and the hidden detections."""

_ROWS = 4096  # Boxes compared with an image's regions at once.
_UAVDT_WITHOUT_REGIONS = ("M0209", "M0801")


def written_sizes(boxes: np.ndarray) -> np.ndarray:
    """Width and height as a file gave them: (x + w) - x is off by a bit, which matters to a width of 20.5 or 32."""
    sizes = geometry.sizes(boxes)
    return sizes.round(9, out=sizes)


def half_covered(sample: Sample, detected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """VisDrone: any box with half of its pixels in the union of the regions.

    The toolkit paints a mask the size of the image. Cutting the plane at the regions' edges gives the same
    counts from a grid of a few cells.
    """
    pixels = _whole_pixels(np.concatenate([sample.boxes, detected]))
    painted = pixels[: len(sample.boxes)][sample.kinds == Kind.REGION] - [1, 1, 0, 0]
    painted = geometry.clip(painted, sample.height, sample.width)
    xs, ys = np.sort(painted[:, 0::2], axis=None), np.sort(painted[:, 1::2], axis=None)
    cells = _spans(painted[:, 1::2], ys).T @ _spans(painted[:, 0::2], xs) > 0
    covered = np.empty(len(pixels))
    for start in range(0, len(pixels), _ROWS):
        part = pixels[start : start + _ROWS]
        covered[start : start + _ROWS] = np.vecdot(_spans(part[:, 1::2], ys) @ cells, _spans(part[:, 0::2], xs))
    hidden = 2 * covered >= geometry.area(pixels)
    return hidden[: len(sample.boxes)], hidden[len(sample.boxes) :]


def strictly_inside(sample: Sample, detected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """UAVDT: a detection with all four edges inside one region. Annotations always stay."""
    hidden = np.zeros(len(detected), bool)
    if sample.sequence not in _UAVDT_WITHOUT_REGIONS:
        left, top, right, bottom = detected.T
        for region in sample.boxes[sample.kinds == Kind.REGION]:
            hidden |= (left > region[0]) & (top > region[1]) & (right < region[2]) & (bottom < region[3])
    return np.zeros(len(sample.boxes), bool), hidden


def _whole_pixels(boxes: np.ndarray) -> np.ndarray:
    xywh = geometry.from_corners(boxes[:, :2], written_sizes(boxes))
    return geometry.from_xywh(np.maximum(np.floor(xywh + 0.5), 1))


def _spans(intervals: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The length of each (start, end) interval that falls between each two neighbouring cuts."""
    reached = np.minimum(np.maximum(cuts, intervals[:, :1]), intervals[:, 1:])
    return reached[:, 1:] - reached[:, :-1]

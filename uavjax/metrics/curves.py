"""Precision-recall curves of all classes at once, and each protocol's area under them.

Recall rises only at a hit, and so does precision, so a curve is known from its hits alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RECALLS = np.linspace(0, 1, 101)
_TRAPEZOID_WEIGHTS = np.r_[0.5, np.ones(99), 0.5] / 100


@dataclass(frozen=True)
class Curves:
    """One row for each hit, by class and then by falling score."""

    labels: np.ndarray
    nth: np.ndarray
    """The number of hits in the class so far, this one included."""
    envelope: np.ndarray
    """The best precision at this hit or a later one."""
    targets: np.ndarray
    """For each class, the number of boxes to find, raised to 1."""
    final_recall: np.ndarray
    final_precision: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, misses: np.ndarray, all_misses: np.ndarray, targets: np.ndarray) -> "Curves":
        """From each hit's class and the false positives above it, and each class's false positives and targets."""
        hits, targets = np.bincount(labels, minlength=len(targets)), np.maximum(targets, 1)
        nth = np.arange(1, len(labels) + 1) - np.repeat(np.cumsum(hits) - hits, hits)
        # Lowering each class below the one before keeps the running maximum from crossing between them.
        envelope = np.maximum.accumulate((nth / (nth + misses) - labels)[::-1])[::-1] + labels
        return cls(labels, nth, envelope, targets, hits / targets, hits / np.maximum(hits + all_misses, 1))

    def integral(self, weight_up_to: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each class, the envelope summed with weights that are given as a running total over recall."""
        total = weight_up_to(self.nth / self.targets[self.labels])
        weights = total - np.where(self.nth > 1, np.roll(total, 1), 0)
        return np.bincount(self.labels, self.envelope * weights, len(self.targets)).astype(float)

    def sampled(self) -> np.ndarray:
        """Each class's envelope at `RECALLS`; 0 past the recall that it reaches."""
        table = np.zeros((len(self.targets), len(RECALLS)))
        reached = np.searchsorted(RECALLS, self.nth / self.targets[self.labels], "right") - 1
        np.maximum.at(table, (self.labels, reached), self.envelope)
        return np.maximum.accumulate(table[:, ::-1], axis=1)[:, ::-1]


Rule = Callable[[Curves], np.ndarray]
"""From the curves to each class's AP."""


def all_points(curves: Curves) -> np.ndarray:
    """The exact area under the envelope."""
    return curves.integral(lambda recall: recall)


def eleven_points(curves: Curves) -> np.ndarray:
    """VOC 2007: the envelope's mean at recalls 0, 0.1, ..., 1."""
    return curves.integral(lambda recall: np.searchsorted(np.arange(11) / 10, recall, "right") / 11)


def hundred_and_one_points(curves: Curves) -> np.ndarray:
    """COCO: the envelope's mean at recalls 0, 0.01, ..., 1."""
    return curves.integral(lambda recall: np.searchsorted(RECALLS, recall, "right") / len(RECALLS))


def trapezoids(curves: Curves) -> np.ndarray:
    """Ultralytics 8.4: trapezoids over 101 recalls, with the curve at 0 from the last recall reached."""
    running = np.r_[0, np.cumsum(_TRAPEZOID_WEIGHTS)]
    return curves.integral(lambda recall: running[np.searchsorted(RECALLS, recall, "left")])


def trapezoids_with_ramp(curves: Curves) -> np.ndarray:
    """Ultralytics 8.1: the same, but a straight line joins the curve's end to (1, 0)."""
    reached = curves.final_recall[:, None]
    ramp = np.where(reached <= RECALLS, (1 - RECALLS) / np.maximum(1 - reached, 1e-12), 0)
    return trapezoids(curves) + curves.final_precision * (ramp @ _TRAPEZOID_WEIGHTS)


def at_best_f1(labels: np.ndarray, scores: np.ndarray, hit: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each class's precision and recall at the one confidence where the smoothed mean F1 peaks.

    The rows are all detections, by class and then by falling score.
    """
    confidences = np.linspace(0, 1, 1000)
    precision, recall = both = np.zeros((2, len(targets), len(confidences)))
    starts = np.searchsorted(labels, np.arange(len(targets) + 1))
    for label in np.flatnonzero((targets > 0) & (np.diff(starts) > 0)):
        rows = slice(starts[label], starts[label + 1])
        hits = np.cumsum(hit[rows])
        precision[label] = np.interp(-confidences, -scores[rows], hits / np.arange(1, len(hits) + 1), left=1)
        recall[label] = np.interp(-confidences, -scores[rows], hits / targets[label], left=0)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).sum(0) / max(np.count_nonzero(targets), 1)
    smooth = np.convolve(np.pad(f1, 50, "edge"), np.full(101, 1 / 101), "valid")
    return both[:, :, smooth.argmax()]

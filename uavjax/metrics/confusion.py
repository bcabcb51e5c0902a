"""Which classes are taken for which."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from uavjax.metrics import matching, protocols, tables
from uavjax.metrics.classes import relabel
from uavjax.metrics.protocols import PROTOCOLS, Role
from uavjax.types import Detections, Split


def confusion_matrix(
    split: Split, detections: Sequence[Detections], confidence: float = 0.25
) -> Int[np.ndarray, "truth detected"]:
    """Counts by true class and detected class. The last row is background, and the last column is missed.

    Detections of at least this confidence are matched at IoU 0.5 whatever their class. Those in crowds, on
    difficult objects or in the ignored regions of the split's protocol are not counted.
    """
    protocol = replace(PROTOCOLS["coco"], hide=protocols.choose(None, split).hide)
    confident = [found[found.scores >= confidence] for found in relabel(detections, split)]
    truth, found = tables.gather(split, confident, protocol)
    order = np.argsort(-found.scores, kind="stable")
    pairs = matching.overlapping(
        replace(truth, labels=np.zeros_like(truth.labels)),
        replace(found, labels=np.zeros_like(found.labels), order=order),
        protocol,
    )
    ignored = truth.roles != Role.TARGET
    matches = matching.match(pairs.putting_last(ignored), shareable=ignored)

    nothing = len(split.classes)
    taken_for = np.full(len(truth.labels), nothing)
    taken_for[matches.boxes] = found.labels[order[matches.places]]
    counts = np.zeros((nothing + 1, nothing + 1), int)
    np.add.at(counts, (truth.labels[~ignored], taken_for[~ignored]), 1)
    np.add.at(counts[nothing], found.labels[np.delete(order, matches.places)], 1)
    return counts

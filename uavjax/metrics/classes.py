"""Matching a detector's classes to a data set's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from uavjax.errors import UserError
from uavjax.metrics.protocols import VEHICLE
from uavjax.types import Detections, Split

Match = Literal["name", "partial", "position"]

# VOC's words for four of COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def class_map(classes: Sequence[str], split: Split, match: Match = "name") -> np.ndarray:
    """The split's label for each of a detector's classes, or -1 where the split has no such class.

    Args:
        classes: The detector's class names.
        split: The data to be scored.
        match: "name" needs the detector to know every class that has a box in the split; "partial" lets those that
            it does not know score 0; "position" disregards the names. Nameless classes go by position.
    """
    if tuple(classes) == split.classes:
        return np.arange(len(classes))
    if tuple(classes) == (VEHICLE,) and split.protocol == "uavdt":
        raise UserError(
            "these detections do not tell one vehicle from another, so only --protocol uavdt can score them"
        )
    if match == "position" or _nameless(classes) or _nameless(split.classes):
        # A set without names is known only up to the highest label that it uses.
        if len(classes) == len(split.classes) or (_nameless(split.classes) and len(classes) > len(split.classes)):
            return np.where(np.arange(len(classes)) < len(split.classes), np.arange(len(classes)), -1)
        raise UserError(
            f"cannot match classes by position: the detector has {len(classes)} and the data set {len(split.classes)}"
        )
    exact = {name: label for label, name in enumerate(split.classes)}
    loose = {_plain(name): label for name, label in exact.items()}
    labels = np.array([exact.get(name, loose.get(_plain(name), -1)) for name in classes])
    used = np.concatenate([[-1], *(sample.labels for sample in split)])
    unknown = [split.classes[int(label)] for label in np.setdiff1d(used[used >= 0], labels)]
    if unknown and (match == "name" or labels.max() < 0):
        remedy = "" if labels.max() < 0 else "; --match partial scores the missing ones as 0"
        if len(classes) == len(split.classes):
            remedy += "; --match position pairs the classes in order"
        raise UserError(f"the data set has {_some(unknown)}, which the detector lacks: it has {_some(classes)}{remedy}")
    return labels


def relabel(detections: Sequence[Detections], split: Split, match: Match = "name") -> list[Detections]:
    """The detections with the split's labels, less those of classes that the split does not have."""
    maps = {names: class_map(names, split, match) for names in {found.classes for found in detections} if names}

    def convert(found: Detections) -> Detections:
        if not found.classes or found.classes == split.classes:
            return found
        labels = maps[found.classes][found.labels]
        return replace(found, labels=labels, classes=split.classes)[labels >= 0]

    return [convert(found) for found in detections]


def _plain(name: str) -> str:
    word = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(word, word)


def _nameless(classes: Sequence[str]) -> bool:
    return all(_plain(name) in (str(label), f"class{label}") for label, name in enumerate(classes))


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:6])) + (f" and {len(names) - 6} more" if len(names) > 6 else "")

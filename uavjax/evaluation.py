"""Running a detector over a split and scoring it, on one process or several."""

import functools
import io
import threading
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax.experimental import multihost_utils

from uavjax import boxes, console, images, metrics, models
from uavjax.errors import UserError
from uavjax.inference import Detector, Settings
from uavjax.inference.settings import OVERLAP
from uavjax.metrics import Protocol, Scores, protocols, scoring
from uavjax.metrics.classes import Match, class_map, relabel
from uavjax.types import Detections, Kind, Sample, Split

VISIBLE = 0.5
"""The share of an object that a crop must hold for it to count there."""


def evaluate(
    detector: Detector,
    split: Split,
    *,
    protocol: str | Protocol | None = None,
    max_detections: int | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_image: bool = True,
    per_crop: bool = False,
    confidence: float | None = None,
    iou: float | None = None,
    batch_size: int | None = None,
    match: Match = "name",
    pycocotools: bool = False,
) -> Scores:
    """Predict on every image of `split` and score the result. With several JAX processes, all must call it.

    Args:
        detector: From `uavjax.load` or `uavjax.train`.
        split: The annotated images.
        protocol: One of `metrics.PROTOCOLS`; by default the data set's own.
        max_detections: The cap, in place of the protocol's.
        image_size: The long side to which images or tiles are scaled; by default, that trained at.
        tile: Predict by tiles of this side, or 0 for none; by default, as the detector was trained.
        overlap: The share of a tile that its neighbour sees too.
        whole_image: By tiles, also look for large objects in the whole image, scaled down.
        per_crop: Score each tile as an image of its own, in place of merging the tiles.
        confidence: The lowest score kept, in place of the protocol's.
        iou: NMS's threshold, in place of the protocol's. It turns NMS on for an NMS-free head.
        batch_size: Images or tiles at a time.
        match: How to pair the detector's classes with the split's: by "name", "partial" or "position".
        pycocotools: Have that package compute the `coco` figures.
    """
    scoring.check(split, protocols.choose(protocol, split), pycocotools)
    if per_crop:
        split, tile, overlap, whole_image = crops_for(detector, split, tile, overlap), 0, None, True
    detections = detect(
        detector,
        split,
        protocol=protocol,
        max_detections=max_detections,
        image_size=image_size,
        tile=tile,
        overlap=overlap,
        whole_image=whole_image,
        confidence=confidence,
        iou=iou,
        batch_size=batch_size,
        match=match,
    )
    return metrics.score(split, detections, protocol, max_detections, pycocotools=pycocotools)


def detect(
    detector: Detector,
    split: Split,
    *,
    protocol: str | Protocol | None = None,
    max_detections: int | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_image: bool = True,
    confidence: float | None = None,
    iou: float | None = None,
    batch_size: int | None = None,
    match: Match = "name",
    quiet: bool = False,
) -> list[Detections]:
    """Each image's detections, made as the protocol asks and labelled with the split's classes.

    The options are `evaluate`'s; `quiet` hides the progress bar. With several JAX processes each predicts its own
    share of the images, and all get the whole list.
    """
    rules = protocols.choose(protocol, split)
    class_map(detector.classes, split, match)  # Refuse before the slow part.
    head = detector.network.head
    if iou is None and (isinstance(head, models.AnchorHead) or (isinstance(head, models.DualHead) and head.nms)):
        iou = rules.nms_iou  # A threshold would turn NMS on for any other head, so those keep their own way.
    settings = Settings(
        image_size=image_size,
        confidence=rules.confidence if confidence is None else confidence,
        iou=iou,
        max_detections=_room(rules, split, max_detections),
        multi_label=rules.multi_label,
        tile=tile,
        overlap=overlap,
        whole_image=whole_image,
        batch_size=batch_size,
    )
    own = split[jax.process_index() :: jax.process_count()]
    found: list[Detections] = []
    fault = ""
    try:
        with console.progress(disable=quiet or jax.process_index() > 0) as progress:
            stream = detector.stream([sample.source for sample in own], settings, quiet=True)
            found = list(progress.track(stream, len(own), description=f"Predicting {split.name}"))
    except UserError as error:
        if jax.process_count() == 1:
            raise
        fault = str(error)  # The other processes would wait for this one for ever, so they are told.
    if jax.process_count() > 1:
        shares = _exchange(found, fault)
        found = [shares[index % len(shares)][index // len(shares)] for index in range(len(split))]
    named = [replace(each, classes=detector.classes, source=s.source) for each, s in zip(found, split, strict=True)]
    return relabel(named, split, match)


def crops(split: Split, side: int, step: int) -> Split:
    """Every `side`-pixel window of every image, `step` apart, as an image of its own.

    An object belongs to each crop that holds half of it or more, cut to the crop. A smaller piece becomes a crowd:
    neither asked for nor held against a detector that finds it.
    """
    if not 0 < step <= side:
        raise UserError(f"crops need a step from 1 to their side; got side {side} and step {step}")

    @functools.lru_cache(maxsize=4)
    def whole(index: int) -> images.Image:
        return split[index].image

    def cut(index: int, left: int, top: int, right: int, bottom: int) -> images.Image:
        with locks[index]:  # Neighbouring crops are read by different threads, and one decoding serves them all.
            return whole(index)[top:bottom, left:right]

    locks = [threading.Lock() for _ in split]
    samples = [
        _crop(sample, window, functools.partial(cut, index, *window.tolist()))
        for index, sample in enumerate(split)
        for window in boxes.windows(sample.height, sample.width, side, step)
    ]
    return replace(split, name=f"{split.name} ({side}-pixel crops)", samples=samples)


def crops_for(detector: Detector, split: Split, tile: int | None = None, overlap: float | None = None) -> Split:
    """The crops that are the detector's tiles: by default, of the side that it was trained on."""
    Settings(tile=tile, overlap=overlap)  # Checks their ranges.
    side = tile or detector.weights.tile or detector.weights.image_size
    return crops(split, side, round(side * (1 - (OVERLAP if overlap is None else overlap))))


def _crop(sample: Sample, window: np.ndarray, source: images.ImageSource) -> Sample:
    left, top, right, bottom = window.tolist()
    cut = boxes.clip(sample.boxes - [left, top, left, top], bottom - top, right - left)
    share = boxes.area(cut) / np.maximum(boxes.area(sample.boxes), 1e-12)
    kinds = np.where((share < VISIBLE) & (sample.labels >= 0), Kind.CROWD, sample.kinds).astype(np.int8)
    areas = None if sample.areas is None else (sample.areas * share)[share > 0]
    rows = cut[share > 0], sample.labels[share > 0], kinds[share > 0], areas
    return Sample(f"{sample.id}_{left}_{top}", source, bottom - top, right - left, *rows, sequence=sample.sequence)


def _room(protocol: Protocol, split: Split, asked: int | None) -> int:
    """How many detections to make in an image: the cap, or plenty where the protocol has none for the whole image."""
    cap = protocols.detection_cap(protocol, split, asked)
    if cap is None or protocol.cap_per == "image and class":
        cap = max(cap or 0, 300, min(3 * protocols.densest(split), 3000))
    return min(cap, 100_000)


def _exchange(own: Sequence[Detections], fault: str) -> list[list[Detections]]:
    """Every process's detections. If any has a fault, all raise it."""
    with io.BytesIO() as file:
        np.savez(
            file,
            fault=fault,
            ends=np.cumsum([len(found) for found in own], dtype=int),
            boxes=np.concatenate([np.empty((0, 4), np.float32), *(found.boxes for found in own)]),
            scores=np.concatenate([np.empty(0, np.float32), *(found.scores for found in own)]),
            labels=np.concatenate([np.empty(0, np.int32), *(found.labels for found in own)]),
        )
        message = np.frombuffer(file.getvalue(), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(message)))
    # Lengths are rounded up to a power of two, so that validating again seldom compiles again.
    messages = multihost_utils.process_allgather(
        np.pad(message, (0, 2 ** int(sizes.max()).bit_length() - len(message)))
    )
    shares = []
    for size, padded in zip(sizes, messages, strict=True):
        with np.load(io.BytesIO(padded[:size].tobytes())) as share:
            if share["fault"].item():
                raise UserError(share["fault"].item())
            columns = [np.split(share[name], share["ends"])[:-1] for name in ("boxes", "scores", "labels")]
        shares.append([Detections(*rows) for rows in zip(*columns, strict=True)])
    return shares

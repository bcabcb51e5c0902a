"""The coco protocol against pycocotools."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.metrics.scenes import found, random_scenes, sample
from uavjax import metrics
from uavjax.types import Kind, Split

FIGURES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def evaluate(truth, results, caps=(1, 10, 100)):
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.params.maxDets = list(caps)
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator


def as_coco(split, detections):
    annotations = [
        {"image_id": s.number, "category_id": int(label), "bbox": xywh(box), "area": area, "iscrowd": int(kind > 0)}
        for s in split
        for box, label, kind, area in zip(s.boxes, s.labels, s.kinds, s.areas, strict=True)
        if label >= 0
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": s.number} for s in split],
        "categories": [{"id": label} for label in range(len(split.classes))],
        "annotations": [{"id": id, **row} for id, row in enumerate(annotations, start=1)],
    }
    truth.createIndex()
    return truth, [
        {"image_id": s.number, "category_id": int(label), "bbox": xywh(box), "score": score}
        for s, d in zip(split, detections, strict=True)
        for box, label, score in zip(d.boxes, d.labels, d.scores, strict=True)
    ]


def summary(evaluator):
    evaluator.summarize()
    return np.where(evaluator.stats < 0, np.nan, 100 * evaluator.stats)


@pytest.mark.parametrize("seed", range(25))
def test_equals_pycocotools_with_crowds_ties_and_empty_images(seed):
    split, detections = random_scenes(seed)
    expected = evaluate(*as_coco(split, detections))
    scores = metrics.score(split, detections, "coco")
    assert list(scores.overall) == FIGURES
    np.testing.assert_allclose(list(scores.overall.values()), summary(expected), atol=1e-8, rtol=0)
    curves = expected.eval["precision"][0, :, :, 0, -1].T
    np.testing.assert_allclose(scores.curves, 100 * np.maximum(curves, 0), atol=1e-8)


@pytest.mark.parametrize("cap", [1, 3, 500])
def test_any_cap(cap):
    split, detections = random_scenes(1)
    expected = evaluate(*as_coco(split, detections), caps=[cap]).eval
    scores = metrics.score(split, detections, "coco", cap)
    np.testing.assert_allclose(scores.by_class["AP"], 100 * expected["precision"][..., 0, 0].mean((0, 1)))
    np.testing.assert_allclose(scores.by_class[f"AR{cap}"], 100 * expected["recall"][..., 0, 0].mean(0))


@pytest.mark.parametrize("cap", [None, 4, 300])
def test_pycocotools_can_do_the_computing(cap):
    split, detections = random_scenes(2)
    ours, theirs = (metrics.score(split, detections, "coco", cap, pycocotools=flag) for flag in (False, True))
    assert "by pycocotools" in theirs.title
    assert list(theirs.overall) == list(ours.overall)
    np.testing.assert_allclose(list(theirs.by_class.values()), list(ours.by_class.values()), atol=1e-8)
    np.testing.assert_allclose(theirs.curves, ours.curves, atol=1e-8)


def test_a_detection_of_exactly_32_by_32_is_both_small_and_medium():
    left = 100.3
    assert (left + 32) - left != 32
    truth = sample("a", [[0, 0, 20, 20, 0, Kind.OBJECT], [0, 40, 50, 50, 0, Kind.OBJECT]])
    guesses = found([[left, 0, 32, 32, 0, 0.9], [0, 0, 20, 20, 0, 0.8], [0, 40, 50, 50, 0, 0.7]])
    scores = metrics.score(Split("val", [truth], ("car",)), [guesses])
    assert (scores["APs"], scores["APm"]) == (50, 50)


def test_shared_files(shared):
    from uavjax import data

    truth, results = shared / "data/coco-eval/ground-truth.json", shared / "data/coco-eval/results.json"
    (split,) = data.load(truth).splits.values()
    scores = metrics.score(split, metrics.results.read(results, split))
    expected = summary(evaluate(COCO(truth), json.loads(results.read_text())))
    np.testing.assert_allclose(list(scores.overall.values()), expected, atol=1e-8, rtol=0)
    assert scores["AP"] == pytest.approx(50.3647, abs=1e-4)

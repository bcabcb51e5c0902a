"""The other protocols, against their toolkits' own results and against plain loops written from their rules."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.metrics.scenes import found, random_scenes, sample
from uavjax import metrics
from uavjax.types import Kind, Split

A, B = [10, 10, 20, 20], [60, 60, 20, 20]
CAR, BUS, WALKER = 0, 1, 2
CLASSES = ("car", "bus", "pedestrian")
CAR_A = [*A, CAR, Kind.OBJECT]
REGION = [40, 50, 40, 40, -1, Kind.REGION]


def score(truths, guesses, protocol, **options):
    split = Split("val", [sample(str(i), rows) for i, rows in enumerate(truths)], CLASSES)
    return metrics.score(split, [found(rows) for rows in guesses], protocol, **options)


@pytest.mark.parametrize(
    ("truths", "guesses", "expected"),
    [
        ([[CAR_A], [CAR_A], [CAR_A, [*B, BUS, Kind.OBJECT]]], [[[*A, CAR, 0.9]]] * 3, 75),
        ([[CAR_A, [*B, CAR, Kind.DIFFICULT]]], [[[*A, CAR, 0.9], [*B, CAR, 0.8]]], 50),
        ([[CAR_A, [*B, -1, Kind.OTHER]]], [[[*B, CAR, 0.9], [*A, CAR, 0.8]]], 50),
        ([[CAR_A, [*B, CAR, 0], [50, 50, 40, 40, -1, Kind.REGION]]], [[[52, 52, 8, 8, CAR, 0.9], [*A, CAR, 0.8]]], 100),
        ([[CAR_A, [29, 60, 20, 20, CAR, Kind.OBJECT], REGION]], [[[*A, CAR, 0.9]]], 100),
        ([[CAR_A, [28, 60, 20, 20, CAR, Kind.OBJECT], REGION]], [[[*A, CAR, 0.9]]], 50),
        ([[CAR_A]], [[[*B, WALKER, 0.1]] * 500 + [[*A, CAR, 0.9]]], 0),
    ],
)
def test_the_visdrone_toolkits_small_cases(truths, guesses, expected):
    assert score(truths, guesses, "visdrone")["AP"] == expected


def test_an_unscored_category_still_uses_up_the_cap():
    scores = score([[CAR_A]], [[[*B, -1, 0.95], [*A, CAR, 0.9]]], "visdrone")
    assert (scores["AR1"], scores["AR10"], scores["AP"]) == (0, 100, 100)


def test_the_visdrone_toolkits_figures(shared):
    from uavjax import data

    split = data.load(shared / "data/visdrone").val
    detections = metrics.results.read(shared / "data/visdrone-val-results", split)
    expected = dict(AP=22.9490, AP50=42.3607, AP75=21.1383, AR1=1.0273, AR10=7.2503, AR100=28.4524, AR500=37.1206)
    assert metrics.score(split, detections).overall == pytest.approx(expected, abs=1e-4)
    expected = dict(AP=21.8228, AP50=39.1724, AP75=20.6985, APs=13.4628, APm=31.7313, APl=56.2601)
    scores = metrics.score(split, detections, "coco")
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("protocol", "half", "whole"),
    [
        ("coco", 5100 / 101, 100),
        ("visdrone", 50, 100),
        ("uavdt", 50, 100),
        ("voc07", 600 / 11, 100),
        ("voc12", 50, 100),
        ("ultralytics", 49.5, 99.5),
        ("ultralytics-8.1", 75, 99.5),
    ],
)
def test_none_one_and_both_of_two_boxes_found(protocol, half, whole):
    guesses = [[*A, CAR, 0.9], [*B, CAR, 0.8]]
    for count, expected in enumerate([0, half, whole]):
        scores = score([[CAR_A, [*B, CAR, Kind.OBJECT]]], [guesses[:count]], protocol)
        assert (scores["AP"], scores["AP50"]) == pytest.approx((expected, expected))


def overlap(detection, box, inside=False):
    width = min(detection[2], box[2]) - max(detection[0], box[0])
    height = min(detection[3], box[3]) - max(detection[1], box[1])
    common = max(width, 0) * max(height, 0)
    own, other = ((b[2] - b[0]) * (b[3] - b[1]) for b in (detection, box))
    return common / (own if inside else own + other - common)


def average_precision(outcomes, targets, eleven=False):
    """From (score, is a hit) for each counted detection."""
    hits = np.cumsum([hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])])
    recall, precision = hits / targets, hits / np.arange(1, len(hits) + 1)
    if eleven:
        return 100 * np.mean([precision[recall >= r / 10].max(initial=0) for r in range(11)])
    return 100 * sum(rise * precision[i:].max() for i, rise in enumerate(np.diff(recall, prepend=0)))


def rows_of(split, detections):
    """For each image by its number: the sample, its (box, label, kind) and its detections' (box, label, score)."""
    for s, d in sorted(zip(split, detections, strict=True), key=lambda pair: pair[0].number):
        truth = list(zip(s.boxes.tolist(), s.labels.tolist(), s.kinds.tolist(), strict=True))
        yield s, truth, list(zip(d.boxes.tolist(), d.labels.tolist(), d.scores.tolist(), strict=True))


def greedy(truth, guesses, threshold):
    free = [box for box, _, kind in truth if kind == Kind.OBJECT]
    for guess, _, confidence in sorted(guesses, key=lambda row: -row[2]):
        best, index = max(((overlap(guess, box), i) for i, box in enumerate(free)), default=(0, 0))
        if best >= threshold:
            del free[index]
            yield confidence, True
        elif not any(kind in (1, 2) and overlap(guess, box, inside=True) >= threshold for box, _, kind in truth):
            yield confidence, False


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("protocol", ["voc07", "voc12"])
def test_voc_equals_a_plain_loop(seed, protocol):
    split, detections = random_scenes(seed)
    expected = []
    for wanted in range(3):
        outcomes, targets = [], 0
        for _, truth, guesses in rows_of(split, detections):
            truth, claimed = [row for row in truth if row[1] == wanted], set()
            targets += sum(kind == Kind.OBJECT for _, _, kind in truth)
            for guess, _, confidence in sorted((row for row in guesses if row[1] == wanted), key=lambda row: -row[2]):
                overlaps = [overlap(guess, box, inside=kind == Kind.CROWD) for box, _, kind in truth]
                if max(overlaps, default=0) < 0.5:
                    outcomes.append((confidence, False))
                elif truth[best := np.argmax(overlaps)][2] == Kind.OBJECT:
                    outcomes.append((confidence, best not in claimed))
                    claimed.add(best)
        expected.append(average_precision(outcomes, targets, protocol == "voc07") if targets else np.nan)
    scores = metrics.score(split, detections, protocol)
    np.testing.assert_allclose(scores.by_class["AP"], expected, atol=1e-8)
    assert scores["AP"] == pytest.approx(np.nanmean(expected))


@pytest.mark.parametrize("seed", range(15))
def test_uavdt_equals_a_plain_loop(seed):
    split, detections = random_scenes(seed, kinds=(Kind.REGION, Kind.REGION, Kind.CROWD, Kind.DIFFICULT))
    split = replace(split, samples=[replace(s, sequence="M0209" if s.number == 0 else "M0101") for s in split])
    outcomes, targets = [], 0
    for s, truth, guesses in rows_of(split, detections):
        for (left, top, right, bottom), _, kind in truth:
            if kind == Kind.REGION and s.sequence != "M0209":
                guesses = [
                    g for g in guesses if not (left < g[0][0] < g[0][2] < right and top < g[0][1] < g[0][3] < bottom)
                ]
        outcomes += greedy(truth, guesses, 0.7)
        targets += sum(kind == Kind.OBJECT for _, _, kind in truth)
    assert metrics.score(split, detections, "uavdt")["AP"] == pytest.approx(average_precision(outcomes, targets))


@pytest.mark.parametrize(("sequence", "left", "expected"), [("M0101", 41, 100), ("M0101", 40, 50), ("M0801", 41, 50)])
def test_uavdt_drops_only_what_is_strictly_inside_a_region(sequence, left, expected):
    split = Split("test", [sample("a", [CAR_A, REGION], sequence=sequence)], CLASSES, "uavdt")
    assert metrics.score(split, [found([[left, 60, 9, 9, CAR, 0.9], [*A, BUS, 0.8]])])["AP"] == expected


def outside_painted_mask(s, rows):
    def pixels(b):
        return [max(math.floor(value + 0.5), 1) for value in (b[0], b[1], b[2] - b[0], b[3] - b[1])]

    mask = np.zeros((s.height, s.width))
    for x, y, w, h in map(pixels, s.boxes[s.kinds == Kind.REGION]):
        mask[y - 1 : y + h, x - 1 : x + w] = 1
    for row in rows:
        x, y, w, h = pixels(row[0])
        if mask[y : y + h, x : x + w].sum() / (w * h) < 0.5:
            yield row


@pytest.mark.parametrize("seed", range(10))
def test_visdrone_equals_a_plain_loop_over_a_painted_mask(seed):
    split, detections = random_scenes(seed, ties=seed % 2)
    images = [[list(outside_painted_mask(s, rows)) for rows in both] for s, *both in rows_of(split, detections)]
    figures, weights = [], []
    for wanted in range(3):
        truths = [[row for row in truth if row[1] == wanted] for truth, _ in images]
        counts = [sum(kind != Kind.CROWD for _, _, kind in truth) for truth in truths]
        precisions, recalls = [], []
        for threshold in np.arange(50, 100, 5) / 100:
            few, every = [], []
            for truth, (_, guesses) in zip(truths, images, strict=True):
                few += greedy(truth, [row for row in guesses[:10] if row[1] == wanted], threshold)
                every += greedy(truth, [row for row in guesses if row[1] == wanted], threshold)
            precisions.append(average_precision(every, max(sum(counts), 1)))
            recalls.append(100 * sum(hit for _, hit in few) / max(sum(counts), 1))
        figures.append([np.mean(precisions), np.mean(recalls)])
        weights.append(np.count_nonzero(counts))
    scores = metrics.score(split, detections, "visdrone")
    assert [scores["AP"], scores["AR10"]] == pytest.approx(np.average(figures, axis=0, weights=weights))


def test_ultralytics_raises_its_cap_to_the_densest_image_but_8_1_does_not():
    grid = [[4 * (i % 20), 4 * (i // 20), 3, 3, CAR] for i in range(400)]
    truths, guesses = [[[*row, Kind.OBJECT] for row in grid]], [[[*row, 0.9] for row in grid]]
    new, old = (score(truths, guesses, protocol) for protocol in ("ultralytics", "ultralytics-8.1"))
    assert (new.max_detections, new["R"], old.max_detections, old["R"]) == (400, 100, 300, 75)


def test_ultralytics_counts_a_repeated_annotation_once():
    assert score([[CAR_A, CAR_A]], [[[*A, CAR, 0.9]]], "ultralytics")["AP"] == 99.5

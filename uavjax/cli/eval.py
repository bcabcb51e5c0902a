"""uavjax eval"""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from uavjax import console
from uavjax.errors import UserError

if TYPE_CHECKING:
    from uavjax.types import Dataset, Split


def run(
    data: str,
    weights: str | None = None,
    results: Path | None = None,
    split: str | None = None,
    protocol: str | None = None,
    max_detections: int | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    whole_image: bool = True,
    per_crop: bool = False,
    confidence: float | None = None,
    iou: float | None = None,
    batch_size: int | None = None,
    match: Literal["name", "partial", "position"] = "name",
    pycocotools: bool = False,
    images: Path | None = None,
    format: str | None = None,
    frame_step: int = 1,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    detect_cluster: bool = False,
) -> None:
    """Score weights, or result files, on a data set. Scores are in percent.

    Args:
        data: A data set's folder, its label or data.yaml file, or tfds:NAME.
        weights: A run folder, a weights file, or a YOLOv5 or YOLOv10 .pt file.
        results: In place of weights: a COCO results JSON, or a folder of VisDrone, UAVDT or YOLO result files.
        split: By default val, or else test, or else the only one. On a set that has no val, val is the part that
            training sets aside.
        protocol: coco, visdrone, uavdt, voc07, voc12, ultralytics or ultralytics-8.1; by default the data set's own.
        max_detections: The cap on detections, in place of the protocol's.
        image_size: The long side to which images or tiles are scaled; by default, that trained at.
        tile: Predict by tiles of this side, or 0 for none; by default, as the weights were trained.
        overlap: The share of a tile that its neighbour sees too.
        whole_image: By tiles, also look for large objects in the whole image, scaled down.
        per_crop: Score each tile as an image of its own, in place of merging the tiles.
        confidence: The lowest score kept, in place of the protocol's 0.001.
        iou: NMS's threshold, in place of the protocol's. It turns NMS on for an NMS-free head.
        batch_size: Images or tiles at a time.
        match: How to pair the weights' classes with the data set's. partial goes by name and scores those that the
            weights lack as 0.
        pycocotools: Have that package compute the coco figures. They are the same, and slower.
        images: The folder of the images, where they are not beside the labels.
        format: visdrone, uavdt, voc, coco, cvat or yolo, for a folder that holds several.
        frame_step: Keep one in so many frames of each video.
        seed: The seed that training had, where it set a val split aside.
        out: A folder for scores.json, precision-recall curves, a confusion matrix and predictions beside the truth.
        json: Print one JSON object.
        coordinator: HOST:PORT of process 0, to share the images among several hosts. That process gives the scores.
        processes: How many there are, with --coordinator.
        process_id: Which of them this is, from 0.
        detect_cluster: Take those three from Slurm or a TPU pod.
    """
    from uavjax import metrics
    from uavjax.data import load

    if (weights is None) == (results is None):
        raise UserError("give either --weights or --results")
    for_predicting = {
        "image-size": image_size,
        "tile": tile,
        "overlap": overlap,
        "no-whole-image": not whole_image or None,
        "per-crop": per_crop or None,
        "confidence": confidence,
        "iou": iou,
        "batch-size": batch_size,
        "match": None if match == "name" else match,
        "coordinator": coordinator,
        "processes": processes,
        "process-id": process_id,
        "detect-cluster": detect_cluster or None,
    }
    if results and (given := [name for name, value in for_predicting.items() if value is not None]):
        raise UserError(f"--{given[0]} is for predicting, and does nothing with --results")
    for folder in filter(None, (Path(data), images)):
        if out and out.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"--out {out} lies inside the data folder {folder}, which is never written to")

    chosen = _choose(load(data, images=images, format=format, frame_step=frame_step), split, seed)
    metrics.scoring.check(chosen, metrics.protocols.choose(protocol, chosen), pycocotools)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    if results:
        detections = metrics.results.read(results, chosen)
    else:
        import jax

        from uavjax import evaluation, inference, sharding

        sharding.join_cluster(coordinator, processes, process_id, detect_cluster)
        with sharding.leaving_promptly():
            detector = inference.load(str(weights))
            if per_crop:
                chosen = evaluation.crops_for(detector, chosen, tile, overlap)
                tile, overlap, whole_image = 0, None, True
            detections = evaluation.detect(
                detector,
                chosen,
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
        if jax.process_index():
            return
    scores = metrics.score(chosen, detections, protocol, max_detections, pycocotools=pycocotools)
    print(dumps(scores.to_dict()) if json else scores)
    if out:
        from uavjax import plots

        (out / "scores.json").write_text(dumps(scores.to_dict(), indent=2) + "\n")
        plots.report(chosen, detections, scores, out)
        console.say(f"Wrote the scores and pictures to {out}")


def _choose(dataset: "Dataset", name: str | None, seed: int) -> "Split":
    from uavjax.data import with_validation

    if name == "val" and "train" in dataset.splits:
        return with_validation(dataset, seed).val
    if name or "val" in dataset.splits:
        return dataset[name or "val"]
    if len(dataset.splits) > 1 and "test" not in dataset.splits:
        raise UserError(f"the data set has no 'val' split; choose one of {', '.join(dataset.splits)} with --split")
    split = dataset.splits.get("test") or next(iter(dataset.splits.values()))
    hint = " For weights trained on it, --split val scores the part set aside." if split.name == "train" else ""
    console.say(f"The data set has no 'val' split, so all of '{split.name}' is scored.{hint}")
    return split

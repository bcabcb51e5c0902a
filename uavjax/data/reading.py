"""Recognising a data set's format and reading it. Nothing is ever written."""

from dataclasses import replace
from pathlib import Path

from uavjax import console
from uavjax.data import splits
from uavjax.data.formats import coco, visdrone
from uavjax.data.survey import Survey
from uavjax.errors import UserError
from uavjax.types import Dataset

# Where two formats' files lie equally near the top of a folder, the earlier one is read.
_READERS = {"visdrone": visdrone, "coco": coco}


def load(
    path: Path | str,
    *,
    val: Path | str | None = None,
    seed: int = 0,
    images: Path | str | None = None,
    format: str | None = None,
    frame_step: int = 1,
) -> Dataset:
    """Read a data set's labels and image sizes; pixels are read later, on request.

    Args:
        path: A folder, a label or data.yaml file, or "tfds:NAME".
        val: Another data set, whose "val" split (or only split) becomes this one's, with classes matched by name.
        seed: Chooses which of each `frame_step` frames is kept; 0 keeps the first.
        images: The folder of `path`'s images, where they are not beside the labels.
        format: The format to read, for a folder that holds several.
        frame_step: Keep one in so many frames of each video.
    """
    dataset, errors = inspect(path, seed=seed, images=images, format=format, frame_step=frame_step, thorough=False)
    if errors:
        others = f" ({len(errors) - 1} more; 'uavjax data' lists them)" if len(errors) > 1 else ""
        raise UserError(errors[0] + others)
    if dataset.problems:
        others = f" ({len(dataset.problems) - 1} more; 'uavjax data' lists them)" if len(dataset.problems) > 1 else ""
        console.say(dataset.problems[0] + others)
    if val is None:
        return dataset
    other = load(val, seed=seed, frame_step=frame_step)
    if "val" not in other.splits and len(other.splits) > 1:
        raise UserError(f"{val} has no 'val' split to validate on, but several others: {', '.join(other.splits)}")
    chosen = other.splits.get("val") or next(iter(other.splits.values()))
    try:
        matched = replace(splits.with_classes(chosen, dataset.classes), name="val")
    except UserError as error:
        raise UserError(f"{val} does not match {path}: {error}") from None
    return Dataset(dataset.format, {**dataset.splits, "val": matched}, dataset.problems + other.problems)


def inspect(
    path: Path | str,
    *,
    seed: int = 0,
    images: Path | str | None = None,
    format: str | None = None,
    frame_step: int = 1,
    thorough: bool = True,
) -> tuple[Dataset, list[str]]:
    """As much of a data set as can be read, and every fault for which `load` would refuse it."""
    if frame_step < 1:
        raise UserError(f"--frame-step must be 1 or more, not {frame_step}")
    if format is not None and format not in _READERS:
        raise UserError(f"unknown --format '{format}'; choose from {', '.join(_READERS)}")
    survey = Survey(
        Path(path).expanduser(),
        None if images is None else Path(images).expanduser(),
        slice(seed % frame_step, None, frame_step),
        thorough,
    )
    if not survey.path.exists():
        raise UserError(f"{path}: no such file or folder")
    if survey.images and not survey.images.is_dir():
        raise UserError(f"--images {images}: no such folder")
    found = {name: marks for name in ([format] if format else _READERS) if (marks := _READERS[name].marks(survey))}
    if not found:
        raise UserError(f"{path}: found no labels in the {format or 'VisDrone, UAVDT, VOC, COCO, CVAT or YOLO'} format")
    name = min(found, key=lambda name: min(len(mark.parts) for mark in found[name]))
    dataset = Dataset(name, splits.join(_READERS[name].read(survey, found[name])), tuple(dict.fromkeys(survey.notes)))
    if not survey.errors and not (dataset.splits and dataset.classes):
        survey.errors.append(f"{path}: the {name} labels hold no {'classes' if dataset.splits else 'images'}")
    return dataset, list(dict.fromkeys(survey.errors))

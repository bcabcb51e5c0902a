"""The papers' ablation tables: what each row trains, how it is scored, and the figures that were published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from uavjax.configs.recipes import FSTD_UAVDT, FSTD_VISDRONE, MSUD_VISDRONE, QUICK
from uavjax.models import ModelConfig
from uavjax.training import Recipe


@dataclass(frozen=True)
class Row:
    """One model, trained and scored in one way."""

    name: str
    """Names the row's folder, so it is letters, digits and `_+.-`."""
    model: str | ModelConfig
    label: str = ""
    """What the table calls the row; by default its name."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the recipe that differ for this row, such as `loss` or `crop`."""
    per_crop: bool = False
    """If the row trains on crops, score each crop as an image of its own, in place of merging tiles."""
    run: str = ""
    """The name of another row with the same model and changes, whose training this one shares."""
    paper: Mapping[str, float] = field(default_factory=dict)
    """Published scores in percent, "params" in millions and "ms" an image."""


@dataclass(frozen=True)
class Ablation:
    """Rows to compare, and the conditions that they share."""

    name: str
    rows: Sequence[Row]
    recipe: Recipe = QUICK
    protocol: str | None = None
    """By default, the data set's own."""
    split: str = "val"
    """The split to score on. A data set with no labelled split of this name is scored on "val"."""
    figures: tuple[str, ...] = ("AP50", "AP")
    """The scores to show. All are saved."""
    source: str = ""
    """Where the published figures come from, and what data they are on."""


_COCO = ("AP50", "AP", "AP75", "APs", "APm", "APl")
_ULTRALYTICS = ("P", "R", "AP50", "AP")


def _fstd_paper(*figures: float) -> dict[str, float]:
    return dict(zip((*_COCO, "params"), figures, strict=False))


def _fstd(model: str, label: str, *figures: float) -> Row:
    return Row(model, model, label, per_crop=True, paper=_fstd_paper(*figures))


def _msud(model: str, label: str, *figures: float) -> Row:
    return Row(model, model, label, paper=dict(zip((*_ULTRALYTICS, "params", "ms"), figures, strict=False)))


FSTD = Ablation(
    "fstd",
    (
        _fstd("yolov5s", "YOLOv5s", 37.7, 20.5, 20.1, 11.2, 31.5, 38.4, 7.2),
        _fstd("fstd-a", "a: + LLFEB", 38.6, 21.2, 20.8, 11.9, 32.3, 38.3, 7.3),
        _fstd("fstd-b", "b: + FEMFDS", 40.7, 22.7, 22.7, 12.9, 34.3, 41.4, 8.6),
        _fstd("fstd-net", "c: + MSCIEM (FSTD-Net)", 41.5, 23.2, 23.0, 13.2, 35.1, 42.1, 11.3),
    ),
    FSTD_VISDRONE,
    protocol="coco",
    split="test",
    figures=_COCO,
    source="FSTD-Net, Tables 5 and 6: VisDrone2019 in 800-pixel crops, 80 epochs on its 6,471 training images, scored "
    "on test-dev, probably crop by crop. Its 7.2M is YOLOv5s with 80 classes.",
)

FSTD_ON_UAVDT = replace(
    FSTD,
    name="fstd-uavdt",
    rows=(
        _fstd("yolov5s", "YOLOv5s", 37.3, 21.7, 22.6, 20.7, 22.5, 35.7, 7.2),
        _fstd("fstd-a", "a: + LLFEB", 37.6, 22.2, 24.1, 19.6, 23.2, 36.5, 7.3),
        _fstd("fstd-b", "b: + FEMFDS", 38.8, 23.5, 26.4, 23.9, 22.6, 28.6, 8.6),
        _fstd("fstd-net", "c: + MSCIEM (FSTD-Net)", 40.8, 24.2, 26.4, 23.2, 24.6, 32.0, 11.3),
    ),
    recipe=FSTD_UAVDT,
    source="FSTD-Net, Tables 5 and 8: the authors' own subset of UAVDT (6,566 training and 1,830 test frames), "
    "80 epochs at 640 pixels. Its 7.2M is YOLOv5s with 80 classes.",
)

CROPS = replace(
    FSTD,
    name="crops",
    rows=(
        Row("resized", "fstd-net", changes={"crop": False}, paper=_fstd_paper(25.6, 12.8, 11.5, 6.3, 19.6, 25.9)),
        Row("crops", "fstd-net", "crops, merged tiles", {"crop": True}),
        Row(
            "per-crop",
            "fstd-net",
            "crops, crop by crop",
            {"crop": True},
            per_crop=True,
            run="crops",
            paper=_fstd_paper(40.9, 23.1, 22.9, 14.4, 34.7, 39.7),
        ),
    ),
    recipe=replace(FSTD_VISDRONE, image_size=640),
    source="FSTD-Net, Table 12: VisDrone2019 at 640 pixels, 80 epochs on 6,471 images or their 44,205 crops, probably "
    "scored on test-dev. The paper crops that split too, so its figure stands by the crop-by-crop row; only merged "
    "tiles are scored on the same images as resizing.",
)

_MSUD_DATA = (
    "VisDrone2019 at 640 pixels, 300 epochs on its 6,471 training images, probably scored on val (548 images); "
    "the paper does not name the split."
)

MSUD = Ablation(
    "msud",
    (
        _msud("yolov10s", "YOLOv10s", 51.4, 38.9, 40.0, 23.7, 7.222, 11.1),
        _msud("v10-asf", "ASF", 52.0, 38.9, 41.0, 24.3, 7.379, 9.3),
        _msud("v10-p2", "P2", 52.6, 42.2, 43.9, 26.3, 7.409, 10.7),
        _msud("v10-gs", "GSConv", 50.3, 38.6, 39.5, 23.5, 7.106, 6.9),
        _msud("v10-cformer", "CFormerCGLU", 49.9, 38.9, 39.6, 23.4, 6.768, 10.0),
        _msud("v10-wiou", "WIoU v3", 50.5, 39.7, 40.2, 24.0, 7.222, 9.9),
        _msud("v10-asf-p2", "ASF + P2", 52.6, 42.5, 44.1, 26.4, 7.435, 9.7),
        _msud("v10-asf-p2-gs", "ASF + P2 + GSConv", 52.1, 42.6, 43.6, 26.2, 7.226, 10.9),
        _msud("v10-asf-p2-gs-cformer", "ASF + P2 + GSConv + CFormerCGLU", 51.0, 41.5, 42.8, 25.5, 6.766, 11.5),
        _msud("msud-yolo", "all five (MSUD-YOLO)", 53.0, 42.0, 43.4, 25.6, 6.766, 11.3),
    ),
    MSUD_VISDRONE,
    protocol="ultralytics-8.1",
    figures=_ULTRALYTICS,
    source=f"MSUD-YOLO, Table 4: {_MSUD_DATA} Its times are on an A100 and include pre- and postprocessing. Our ASF "
    "joins by a plain sum, because the paper's parameter counts leave no room for attention.",
)

ASF = replace(
    MSUD,
    name="asf",
    rows=(
        _msud("v10-ssff", "SSFF only", 51.0, 38.8, 40.2, 23.7, 7.337),
        _msud("v10-tfe", "TFE only", 51.3, 39.2, 40.7, 24.0, 7.263),
        _msud("v10-asf", "SSFF + TFE, summed (the paper's ASF)", 52.0, 38.9, 41.0, 24.3, 7.379),
        _msud("v10-asf-cpam", "SSFF + TFE, by attention (CPAM)"),
    ),
    source=f'MSUD-YOLO, Table 5: {_MSUD_DATA} Its "ASF" has exactly the parameters of a plain sum, so it stands by '
    'that row and not by real attention. We cannot build a separate network for its "ASF w/o CPAM" (P 51.6, R 38.7, '
    "AP50 40.8, AP 24.2, 7.365M).",
)

ABLATIONS = {ablation.name: ablation for ablation in (FSTD, FSTD_ON_UAVDT, CROPS, MSUD, ASF)}

"""tensorflow-datasets builders for VisDrone and UAVDT, which read the folders that the user has downloaded."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uavjax import boxes
from uavjax.data import reading
from uavjax.data.formats import uavdt, visdrone
from uavjax.errors import UserError, import_extra
from uavjax.types import Kind, Split

_SETS = {
    "visdrone": (visdrone.CLASSES, "VisDrone2019-DET, by AISKYEYE, Tianjin University (Zhu et al., TPAMI 2021)."),
    "uavdt": (uavdt.CLASSES, "UAVDT's detection benchmark (Du et al., ECCV 2018)."),
}


def prepare(name: str, folder: Path | str, data_dir: Path | str | None = None) -> Any:
    """Build "visdrone" or "uavdt" from its folder, as ArrayRecord files under `data_dir`, and return the builder.

    `data_dir` defaults to TFDS's own. From then on `load("tfds:visdrone")` and `tfds.data_source` read it.
    """
    tfds = import_extra("tensorflow_datasets", "tfds")
    builder = builder_class(name)(data_dir=data_dir, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(manual_dir=folder, try_download_gcs=False)
    )
    return builder


@functools.cache
def builder_class(name: str) -> type:
    """The `GeneratorBasedBuilder` for "visdrone" or "uavdt", registered with TFDS under that name."""
    if name not in _SETS:
        raise UserError(f"no TFDS builder named '{name}'; choose from {', '.join(_SETS)}")
    tfds: Any = import_extra("tensorflow_datasets", "tfds")
    format, (classes, credit) = name, _SETS[name]

    class Builder(tfds.core.GeneratorBasedBuilder):
        name = format
        VERSION = tfds.core.Version("1.0.0")
        MANUAL_DOWNLOAD_INSTRUCTIONS = "Unpack the data set's archives into one folder, and pass it as manual_dir."

        def _info(self) -> Any:
            corners = tfds.features.Tensor(shape=(4,), dtype=np.float32, doc="left, top, right, bottom, as annotated")
            objects = {"bbox": tfds.features.BBoxFeature(), "corners": corners}
            features = {
                "image": tfds.features.Image(),
                "image/filename": tfds.features.Text(),
                "image/sequence": tfds.features.Text(),
                **({"image/id": np.int64} if format == "uavdt" else {}),
                "objects": tfds.features.Sequence({**objects, "label": tfds.features.ClassLabel(names=classes)}),
                "ignored": tfds.features.Sequence({"corners": corners, "label": np.int64, "kind": np.int64}),
            }
            return tfds.core.DatasetInfo(
                builder=self, description=credit, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            splits = reading.load(Path(dl_manager.manual_dir), format=format).splits
            return {"validation" if key == "val" else key: self._generate_examples(splits[key]) for key in splits}

        def _generate_examples(self, split: Split) -> Iterator[tuple[str, dict[str, Any]]]:
            return _examples(split)

    return Builder


def _examples(split: Split) -> Iterator[tuple[str, dict[str, Any]]]:
    for sample in split:
        assert isinstance(sample.source, Path)
        scored, corners = sample.kinds == Kind.OBJECT, sample.boxes.astype(np.float32)
        inside = boxes.clip(sample.boxes[scored], sample.height, sample.width)
        fractions = inside[:, [1, 0, 3, 2]] / (sample.height, sample.width, sample.height, sample.width)
        example = {
            "image": sample.source,
            "image/filename": sample.id + sample.source.suffix,
            "image/sequence": sample.sequence or "",
            **({} if sample.number is None else {"image/id": sample.number}),
            "objects": {"bbox": fractions, "corners": corners[scored], "label": sample.labels[scored].tolist()},
            "ignored": {
                "corners": corners[~scored],
                "label": sample.labels[~scored].tolist(),
                "kind": sample.kinds[~scored].tolist(),
            },
        }
        yield sample.id, example

import pickle
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from uavjax import data
from uavjax.data import builders
from uavjax.errors import UserError
from uavjax.types import Kind

tfds = pytest.importorskip("tensorflow_datasets")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "store"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


FOLDERS = {
    "visdrone": {
        "val/images/0000026_01000_d_0000026.jpg": None,
        "val/annotations/0000026_01000_d_0000026.txt": "10,20,30,10,1,4,0,0\n90,40,20,20,1,1,0,0\n0,0,9,9,0,0,0,0\n",
        "val/images/b.jpg": (30, 20),
        "val/annotations/b.txt": "",
    },
    "uavdt": {
        "GT/M0203_gt_whole.txt": "1,1,10,20,30,10,1,1,2\n",
        "GT/M0203_gt_ignore.txt": "2,1,0,0,9,9,1,-1,-1\n",
        "M0203/img000001.jpg": None,
        "M0203/img000002.jpg": None,
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_builders_lose_nothing(make, name):
    folder = make(FOLDERS[name])
    builder = builders.prepare(name, folder)
    (direct,) = data.load(folder).splits.values()
    for path in (name, builder.data_dir):
        (built,) = data.load(f"tfds:{path}").splits.values()
        for field in ("name", "classes", "protocol", "category_ids"):
            assert getattr(built, field) == getattr(direct, field)
        for ours, theirs in zip(pickle.loads(pickle.dumps(built)), direct, strict=True):
            for field in ("id", "image", "boxes", "labels", "kinds", "number", "sequence"):
                assert np.array_equal(getattr(ours, field), getattr(theirs, field))
    (source,) = builder.as_data_source().values()
    example = max(source, key=lambda example: len(example["objects"]["label"]))
    np.testing.assert_allclose(example["objects"]["bbox"][0], [0.4, 0.1, 0.6, 0.4])


def test_voc_by_the_official_builder_equals_voc_by_ours(make, monkeypatch):
    box = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>40</xmax><ymax>33</ymax></bndbox>"
    item = f"<object><name>dog</name><pose>Left</pose><truncated>0</truncated><difficult>1</difficult>{box}</object>"
    files = {f"VOCdevkit/VOC2007/ImageSets/Main/{split}.txt": "a\n" for split in ("train", "val", "test")}
    files["VOCdevkit/VOC2007/JPEGImages/a.jpg"] = None
    size = "<size><width>100</width><height>50</height></size>"
    files["VOCdevkit/VOC2007/Annotations/a.xml"] = f"<annotation>{size}{item}</annotation>"
    folder = make(files)
    unpacked = {"test": str(folder), "trainval": str(folder)}
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: unpacked)
    # That builder needs TensorFlow only to open files.
    files = SimpleNamespace(io=SimpleNamespace(gfile=SimpleNamespace(GFile=open)))
    monkeypatch.setattr("tensorflow_datasets.object_detection.voc.tf", files)
    builder = tfds.builder("voc/2007", file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    split = data.load("tfds:voc/2007").val
    assert split[0].boxes.tolist() == data.load(folder).val[0].boxes.tolist() == [[10, 20, 40, 33]]
    assert (split.protocol, split.classes[split[0].labels[0]], split[0].kinds[0]) == ("voc07", "dog", Kind.DIFFICULT)


def test_a_set_with_other_feature_names(make):
    picture = make({"a.png": None}) / "a.png"

    class Faces(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            faces = tfds.features.Sequence({"box": tfds.features.BBoxFeature(), "is_crowd": np.bool_})
            features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "faces": faces})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"photo": picture, "faces": [{"box": tfds.features.BBox(0.5, 0.25, 1.0, 0.5), "is_crowd": True}]}

    Faces(file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    split = data.load("tfds:faces").train
    assert (split.classes, split[0].boxes.tolist(), split[0].kinds[0]) == (("faces",), [[25, 25, 50, 50]], Kind.CROWD)


def test_tfrecord_files(make):
    builder = builders.prepare("uavdt", make(FOLDERS["uavdt"]))
    records = builder.as_data_source("test", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    framed = b"".join(struct.pack(f"<Q4x{len(record)}s4x", len(record), record) for record in records)
    info, shard = (Path(builder.data_dir, name) for name in ("dataset_info.json", "uavdt-test.tfrecord-00000-of-00001"))
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    shard.write_bytes(framed)
    first, second = data.load("tfds:uavdt").test
    assert (first.boxes.tolist(), second.image.shape) == ([[10, 20, 40, 30]], (50, 100, 3))
    shard.write_bytes(framed[:-9])
    with pytest.raises(UserError, match="00001: the file is truncated"):
        data.load("tfds:uavdt")


def test_an_unprepared_set_is_not_downloaded():
    with pytest.raises(UserError, match="tfds:coco/2017 is not prepared"):
        data.load("tfds:coco/2017")

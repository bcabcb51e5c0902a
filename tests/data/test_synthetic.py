import numpy as np
import pytest

from uavjax import boxes, data
from uavjax.data import synthetic
from uavjax.errors import UserError
from uavjax.types import Dataset


def test_scenes_repeat_and_splits_differ():
    first = synthetic.scenes(2, size=64)
    assert np.array_equal(first[1].image, synthetic.scenes(3, size=64)[1].image)
    for other in (synthetic.scenes(2, size=64, seed=1), synthetic.scenes(2, size=64, name="val")):
        assert not np.array_equal(first[1].image, other[1].image)


def test_boxes_fit_their_objects():
    """Colour alone finds the vehicles: nothing else in a scene is so red or bright."""
    for sample in synthetic.scenes(8, size=(96, 160)):
        red, green, _ = np.moveaxis(sample.image.astype(int), 2, 0)
        painted = (red - green > 70) | (red > 212)
        assert len(sample.boxes) >= 2 and np.array_equal(sample.boxes, boxes.clip(sample.boxes, 96, 160))
        for box in sample.boxes:
            (left, top), (right, bottom) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
            assert 10 <= boxes.sizes(box).max() <= 32
            painted[top:bottom, left:right] = False
            assert sample.image[top:bottom, left:right, 0].max() > 170
        assert painted.sum() <= 2


def test_density_is_constant():
    small, large = (sum(len(each.boxes) for each in synthetic.scenes(n, size=s)) for n, s in ((16, 128), (1, 512)))
    assert 0.75 < large / small < 1.33


def test_written_scenes_read_back_exactly(tmp_path):
    made = Dataset("synthetic", {name: synthetic.scenes(2, size=64, name=name) for name in ("train", "val")})
    synthetic.write(Dataset("synthetic", {"test": made.val[:1]}), tmp_path)
    read = data.load(synthetic.write(made, tmp_path))
    assert read.classes == made.classes and list(read.splits) == ["train", "val"] and not read.problems
    for ours, theirs in zip([*made.train, *made.val], [*read.train, *read.val], strict=True):
        for field in ("id", "image", "boxes", "labels"):
            assert np.array_equal(getattr(ours, field), getattr(theirs, field))


def test_other_files_are_not_overwritten(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(UserError, match="other files"):
        synthetic.write(synthetic.scenes(1, size=32), tmp_path)

import numpy as np

from uavjax import data
from uavjax.types import Kind

LABELS = "<labels><label><name>van</name></label><label><name>car</name></label></labels>"
BOX = 'xtl="20" ytl="20" xbr="40" ybr="30"'


def test_shapes_and_subsets(make):
    labels = f"""<annotations><meta><project>{LABELS}</project></meta>
    <image id="0" name="a.jpg" subset="Train"><box label="car" {BOX} rotation="90"/>
      <polygon label="van" points="1,9;5,2;8,4"><attribute name="difficult">true</attribute></polygon>
      <tag label="van"/></image>
    <image id="1" name="a.jpg" subset="Validation"/></annotations>"""
    dataset = data.load(make({"annotations.xml": labels, "images/Train/a.jpg": None, "images/Validation/a.jpg": None}))
    (sample,) = dataset.train
    np.testing.assert_allclose(sample.boxes, [[25, 15, 35, 35], [1, 2, 8, 9]])
    assert (sample.labels.tolist(), sample.kinds.tolist()) == ([1, 0], [Kind.OBJECT, Kind.DIFFICULT])
    assert dataset.val[0].source.parent.name == "Validation"
    assert "annotations.xml:4: a <tag>" in dataset.problems[0]


def test_video_tracks(make):
    labels = f"""<annotations><meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame>{LABELS}</task></meta>
    <track label="car"><box frame="1" outside="0" {BOX}/><box frame="2" outside="1" {BOX}/></track></annotations>"""
    split = data.load(make({"annotations.xml": labels} | {f"images/frame_00000{n}.PNG": None for n in range(3)})).train
    assert [(sample.number, sample.labels.tolist()) for sample in split] == [(0, []), (1, [1]), (2, [])]
    assert {sample.sequence for sample in split} == {"set"}

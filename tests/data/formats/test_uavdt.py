from uavjax import data
from uavjax.types import Kind


def benchmark(sequences=("M0101", "M0203"), frames=5):
    files = {}
    for name in sequences:
        files[f"UAV-benchmark-MOTD_v1.0/GT/{name}_gt_whole.txt"] = "3,1,10,20,5,5,1,1,2\n1,1,1,2,3,4,1,1,1\n"
        files[f"UAV-benchmark-MOTD_v1.0/GT/{name}_gt_ignore.txt"] = "3,9,50,0,20,20,1,-1,-1\n"
        files[f"UAV-benchmark-MOTD_v1.0/GT/{name}_gt.txt"] = "2,1,1,2,3,4,1,1,-1\n"
        files |= {f"UAV-benchmark-M/{name}/img{frame:06}.jpg": None for frame in range(1, frames + 1)}
    return files


def test_frames_regions_and_official_split(make):
    dataset = data.load(make(benchmark()))
    assert [sample.sequence for sample in (dataset.train[0], dataset.test[0])] == ["M0101", "M0203"]
    assert [(sample.number, len(sample.boxes)) for sample in dataset.test] == [(1, 1), (2, 0), (3, 2), (4, 0), (5, 0)]
    third = dataset.test[2]
    assert third.boxes.tolist() == [[10, 20, 15, 25], [50, 0, 70, 20]]
    assert (third.labels.tolist(), third.kinds.tolist()) == ([1, -1], [Kind.OBJECT, Kind.REGION])
    assert (third.height, third.width, dataset.test.protocol, dataset.problems) == (50, 100, "uavdt", ())


def test_attribute_folders_decide_the_split(make):
    dataset = data.load(make(benchmark() | {"M_attr/test/M0101 _attr.txt": "1", "M_attr/train/M0203_attr.txt": "1"}))
    assert (dataset.train[0].sequence, dataset.test[0].sequence) == ("M0203", "M0101")


def test_frame_step(make):
    folder = make(benchmark())
    assert [sample.number for sample in data.load(folder, frame_step=2).train] == [1, 3, 5]
    assert [sample.number for sample in data.load(folder, frame_step=2, seed=1).train] == [2, 4]


def test_labels_alone_and_missing_frames(make):
    alone = data.load(make(benchmark(frames=0)))
    assert [(sample.height, sample.width) for sample in alone.test] == [(540, 1024)] * 3
    assert "found no frames" in alone.problems[0]
    assert "1 labelled frames have no image, the first 3" in data.load(make(benchmark(frames=2))).problems[0]

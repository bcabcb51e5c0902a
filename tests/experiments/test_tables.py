"""The published figures, against the text of the papers."""

import pytest

from uavjax import configs
from uavjax.experiments import ABLATIONS
from uavjax.metrics import PROTOCOLS


def printed(shared, paper, number):
    """The numbers on each line of a paper's table."""
    text = (shared / "papers" / paper).read_text().partition(f"\nTable {number}. ")[2]
    lines = text.split("\n\n")[1].splitlines()[1:]
    return [[float(cell.rstrip("M")) for cell in line.split("\t") if cell[:1].isdigit()] for line in lines]


def published(table, *columns):
    return [[row.paper[column] for column in columns] for row in ABLATIONS[table].rows if row.paper]


@pytest.mark.parametrize(("table", "number"), [("fstd", 6), ("fstd-uavdt", 8), ("crops", 12)])
def test_fstd_nets_figures(shared, table, number):
    assert published(table, "AP50", "AP", "AP75", "APs", "APm", "APl") == printed(shared, "fstd-net.txt", number)
    assert table == "crops" or published(table, "params") == printed(shared, "fstd-net.txt", 5)


def test_msud_yolos_figures(shared):
    columns = "P", "R", "AP50", "AP", "params"
    expected = [[*line[:4], line[5], line[7]] for line in printed(shared, "msud-yolo.txt", 4)]
    assert published("msud", *columns, "ms") == expected
    ssff, tfe, _, whole = printed(shared, "msud-yolo.txt", 5)
    assert published("asf", *columns) == [ssff, tfe, whole]


def test_msud_yolos_rows_have_the_modules_that_the_paper_ticks(shared):
    table = (shared / "papers" / "msud-yolo.txt").read_text().partition("\nTable 4. ")[2].split("\n\n")[1]
    plain = configs.YOLOV10S
    for row, line in zip(ABLATIONS["msud"].rows, table.splitlines()[1:], strict=True):
        model = configs.model(row.model)
        has = [model.tfe and model.ssff, model.p2, model.conv != plain.conv, model.unit, model.box_loss == "wiou-v3"]
        assert list(map(bool, has)) == list(map(bool, line.split("\t")[:5]))


@pytest.mark.parametrize("ablation", ABLATIONS.values(), ids=ABLATIONS)
def test_every_table_names_real_models_and_a_real_protocol(ablation):
    assert {row.model for row in ablation.rows} <= configs.MODELS.keys()
    assert ablation.protocol in PROTOCOLS

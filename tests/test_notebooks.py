"""Each notebook runs from top to bottom in an empty folder, and its results are what its text says."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))

# The pictures and tables that each must show, and a last cell that checks its variables.
EXPECTED = {
    "1-train-score-predict": (
        4,
        1,
        """
assert scores["AP50"] > 70, scores
overlaps = [uj.boxes.iou(truth.boxes[:, None], each.boxes).max(1) for truth, each in zip(data.test, found)]
hits = [overlap > 0.5 for image in overlaps for overlap in image]
assert sum(hits) > 0.7 * len(hits), overlaps
assert len(surest) == 3 and surest.scores.min() >= found[0].scores[3:].max()
""",
    ),
    "2-variant-and-custom-loop": (
        1,
        2,
        """
assert devices > 1 or jax.default_backend() != "cpu"
assert int(state.step) == len(loader)
assert all(np.allclose(leaf[0], leaf[-1]) for leaf in jax.tree.leaves(jax.device_get(states.params)))
assert scores["AP50"] > 70, scores
""",
    ),
    "3-where-dcnv4-samples": (
        2,
        0,
        """
assert moved.mean() > 1, moved.mean()
assert all(panel.images for panel in panels.flat)

# The points are drawn where the kernel reads: on maps of x and y, one tap of weight 1 returns its own position.
places = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype(np.float32)
for tap in 1, 5:
    only = np.concatenate([by_group[:, :, 0, :18], np.broadcast_to(np.arange(9) == tap, (rows, columns, 9))], -1)
    read = uj.kernels.dcnv4(places[None], only[None], groups=1)[0]
    drawn = places + grid[tap] + offsets[:, :, 0, tap]
    inside = ((drawn >= 0) & (drawn <= [columns - 1, rows - 1])).all(-1)
    assert inside.mean() > 0.5
    np.testing.assert_allclose(np.asarray(read)[inside], drawn[inside], atol=1e-3)
""",
    ),
    "4-large-image-by-tiles": (
        2,
        0,
        """
assert abs(len(found) / len(scene.boxes) - 1) < 0.15, len(found)
assert scores["merged tiles"]["AP50"] > max(80, scores["resized to 384"]["AP50"] + 20), scores
""",
    ),
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are committed without outputs"
    pictures, tables, check = EXPECTED[path.stem]
    notebook.cells.append(nbformat.v4.new_code_cell(check))

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=1800, startup_timeout=300)

    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == pictures
    assert sum("<table" in data.get("text/html", "") for data in shown) == tables


def test_no_notebook_is_missing():
    assert [path.stem for path in NOTEBOOKS] == list(EXPECTED)

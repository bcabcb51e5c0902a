"""A user's own parts train, save and load. Each compile carries several of them."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import uavjax as uj
from tests.stand_ins import DUAL
from uavjax import losses, nn
from uavjax.cli import main
from uavjax.data.synthetic import scenes
from uavjax.predictions import Level
from uavjax.training import NO_AUGMENT, Optimiser, Recipe

BOAT = 2
MARK = 1000.0
"""Added to the box loss, where it shows in the log and changes no gradient."""


class Scaled(linen.Module):
    """Flax's own layers, randomness and a scalar parameter: nothing of uavjax but `mode`."""

    features: int

    @linen.compact
    def __call__(self, x, mode):
        y = linen.Conv(self.features, (3, 3), dtype=x.dtype)(x)
        y = linen.BatchNorm(not mode.train, axis_name=mode.axis_name, dtype=x.dtype)(y)
        return x + self.param("gain", linen.initializers.ones, ()) * linen.Dropout(0.1)(y, not mode.train)


class StrideEight(linen.Module):
    @linen.compact
    def __call__(self, maps, mode):
        return [nn.ConvNormAct(16, name="mine")(maps[1], mode)]


class PlainHead(linen.Module):
    num_classes: int

    @linen.compact
    def __call__(self, maps, strides, mode):
        (x,), (stride,) = maps, strides
        level = Level(stride, *x.shape[1:3])
        y = nn.Conv(4 + self.num_classes, 3, dtype=jnp.float32)(x).reshape(len(x), level.locations, -1)
        reach = stride * jnp.exp(y[..., :4])
        boxes = uj.boxes.from_corners(level.points - reach[..., :2], level.points + reach[..., 2:])
        return uj.Predictions(y[..., 4:] - 4, boxes, (level,))


def marked_loss(predicted, target, mean):
    return losses.iou_loss(predicted, target) + MARK


def matcher_without_boats(predictions, batch):
    return losses.AnchorMatcher(always=True)(predictions, batch._replace(valid=batch.valid & (batch.labels != BOAT)))


def centre_cell_without_boats(predictions, batch):
    gaps = abs(predictions.points[:, None] - uj.boxes.centres(batch.boxes)[:, None]).max(-1)
    claims = (gaps <= predictions.strides[:, None] / 2) & (batch.valid & (batch.labels != BOAT))[:, None]
    return losses.Assignment(jnp.where(claims.any(-1), claims.argmax(-1), -1), claims.any(-1).astype(jnp.float32))


DATA = uj.Dataset("generated", {"train": scenes(64, size=64), "val": scenes(16, size=64, name="val")})
RECIPE = Recipe(
    batch_size=8,
    image_size=64,
    optimiser=Optimiser("adamw", rate=0.02, momentum=0.9, images_per_update=1),
    augment=NO_AUGMENT,
    validate_every=1000,
)
VARIANTS = {
    "unit and neck": (
        replace(
            uj.configs.YOLOV5S, width=0.03, depth=0.1, unit=Scaled, neck=StrideEight(), anchors=(((16, 16), (8, 8)),)
        ),
        replace(RECIPE, epochs=40, loss=losses.LossConfig(marked_loss, assigner=matcher_without_boats)),
    ),
    "head": (
        replace(DUAL, head=PlainHead),
        replace(RECIPE, epochs=40, loss=losses.LossConfig(marked_loss, assigner=centre_cell_without_boats)),
    ),
}


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request, tmp_path_factory):
    config, recipe = VARIANTS[request.param]
    out = tmp_path_factory.mktemp("plugins")
    return config, recipe, out, uj.train(config, DATA, out, recipe=recipe, pictures=False)


def test_the_parts_learn(trained):
    config, recipe, _, detector = trained
    scores = uj.evaluate(detector, DATA.val).per_class
    assert min(scores["car"]["AP50"], scores["truck"]["AP50"]) > 30
    assert scores["boat"]["AP50"] < 10

    first, last = uj.models.initialise(detector.network, recipe.seed)["params"], detector.weights.variables["params"]
    if config.unit:
        before, after = ((p["backbone"]["stage2"]["unit0"]["gain"], p["neck"]["mine"]["kernel"]) for p in (first, last))
    else:
        before, after = ((p["head"]["Conv_0"]["kernel"],) for p in (first, last))
    assert not any(map(np.allclose, before, after))


def test_the_box_loss_and_the_assigner_are_the_users(trained):
    config, _, out, _ = trained
    row = json.loads((out / "log.jsonl").read_text().splitlines()[-1])
    gain = 7.5 if config.head else 0.05
    assert MARK < row["losses"]["box"] / gain < MARK + 1
    assert row["unassigned_boxes"] == sum((sample.labels == BOAT).sum() for sample in DATA.train) > 0


def test_they_load_with_their_config(trained, tmp_path):
    config, _, out, detector = trained
    detector.save(tmp_path / "mine.safetensors")
    images = [sample.image for sample in DATA.val[:2]]
    expected = detector.predict(images, confidence=0.01)
    for path in out, tmp_path / "mine.safetensors":
        loaded = uj.load(path, config=config)
        jax.tree.map(np.testing.assert_array_equal, loaded.weights.variables, detector.weights.variables)
        for found, wanted in zip(loaded.predict(images, confidence=0.01), expected, strict=True):
            assert len(wanted)
            np.testing.assert_array_equal(found.boxes, wanted.boxes)


def test_loading_without_the_config_names_the_part_and_the_remedy(trained, capsys):
    config, _, out, _ = trained
    message = f'its {"unit" if config.unit else "backbone"} is the custom "(Scaled|Body)".*config='
    with pytest.raises(uj.UserError, match=message):
        uj.load(out)
    assert main(["info", str(out)]) == 1
    assert "load it in Python" in capsys.readouterr().err


def test_a_run_does_not_resume_with_another_assigner(trained):
    config, recipe, out, _ = trained
    with pytest.raises(uj.UserError, match=r"loss\.assigner was .*without_boats"):
        uj.train(config, DATA, out, recipe=replace(recipe, loss=losses.LossConfig(marked_loss)))

from dataclasses import replace

import cv2
import jax
import numpy as np
import pytest

from uavjax import UserError, configs, models, nn

# Trainable and deployed parameters for ten classes, and GFLOPs at 640. The papers' figures are in docs/models.md.
COUNTS = {
    "yolov5s": (7_046_599, 7_037_095, 15.83),
    "fstd-a": (7_189_319, 7_179_111, 18.51),
    "fstd-b": (8_539_463, 8_530_631, 23.28),
    "fstd-net": (11_343_431, 11_333_447, 37.67),
    "yolov10s": (8_074_076, 7_221_870, 21.43),
    "v10-asf": (8_232_156, 7_378_926, 23.05),
    "v10-p2": (8_251_248, 7_408_952, 29.45),
    "v10-gs": (7_958_268, 7_106_062, 20.32),
    "v10-cformer": (7_613_386, 6_762_012, 18.70),
    "v10-asf-p2": (8_277_808, 7_434_808, 29.81),
    "v10-asf-p2-gs": (8_069_200, 7_226_200, 28.31),
    "msud-yolo": (7_608_510, 6_766_342, 25.58),
    "v10-ssff": (8_189_660, 7_337_198, 22.21),
    "v10-tfe": (8_116_572, 7_263_598, 22.27),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    summary = models.summarise(configs.MODELS[name].build(10))
    assert (summary.train_params, summary.deployed_params, round(summary.gflops, 2)) == COUNTS[name]
    assert sum(layer.params for layer in summary.layers) == summary.train_params


@pytest.mark.parametrize(
    ("config", "classes", "locations"),
    [
        (replace(configs.FSTD_NET, width=0.3, depth=0.67), 1, 3 * (96 + 24 + 6)),
        (replace(configs.MSUD_YOLO, width=0.7, depth=0.1, cpam=True, sigmas=(0.5, 1, 2)), 123, 384 + 96 + 24 + 6),
    ],
)
def test_any_size_gives_float32_predictions(config, classes, locations):
    network = config.build(classes, "bfloat16")
    found = jax.eval_shape(network.apply, models.shapes(network), np.zeros((2, 64, 96, 3), np.uint8))
    assert (found.logits.shape, found.boxes.shape) == ((2, locations, classes), (2, locations, 4))
    assert found.logits.dtype == found.boxes.dtype == np.float32


def test_sides_must_be_multiples_of_32():
    with pytest.raises(UserError, match=r"multiples of 32; got \(1, 64, 70, 3\)"):
        configs.YOLOV5S.build(1).init(jax.random.key(0), np.zeros((1, 64, 70, 3), np.uint8))


def test_deployed_variables_give_the_same_outputs():
    network = replace(configs.MSUD_YOLO, width=0.125).build(3)
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: x + random.uniform(0, 0.05, x.shape).astype("f"), models.initialise(network))
    deployed = models.deploy(network, variables)
    image = random.integers(256, size=(1, 32, 64, 3), dtype=np.uint8)
    before, after = (jax.jit(network.apply)(these, image) for these in (variables, deployed))
    assert list(deployed["params"]["head"]) == ["one_to_one"]
    np.testing.assert_allclose(after.logits, before.logits, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(after.boxes, before.boxes, rtol=1e-4, atol=1e-2)


def test_initial_values():
    network = replace(configs.YOLOV10S, width=0.125).build(10)
    first, again, other = (models.initialise(network, seed)["params"] for seed in (0, 0, 1))
    jax.tree.map(np.testing.assert_array_equal, first, again)
    jax.tree.map(np.testing.assert_array_equal, first["head"]["one_to_one"], first["head"]["one_to_many"])
    kernel = first["backbone"]["down3"]["kernel"]
    assert not np.array_equal(kernel, other["backbone"]["down3"]["kernel"])
    assert np.abs(kernel).max() == pytest.approx(1 / np.sqrt(3 * 3 * 16), rel=0.01)
    np.testing.assert_allclose(first["head"]["one_to_one"]["class8_out"]["bias"], np.log(5 / 10 / 80**2), rtol=1e-6)


def test_cpam_follows_the_papers_equations():
    detail, fused = np.random.default_rng(0).normal(size=(2, 1, 5, 7, 8)).astype("f")
    result, variables = jax.jit(nn.CPAM().init_with_output)(jax.random.key(0), detail, fused)

    def dense(name, x):
        return x @ np.asarray(variables["params"][name]["kernel"])[0, 0] + np.asarray(variables["params"][name]["bias"])

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    e = detail[0] * sigmoid(dense("excite", np.maximum(dense("squeeze", detail[0].mean((0, 1))), 0))) + fused[0]
    by_column, by_row = sigmoid(dense("position", e.mean(0))), sigmoid(dense("position", e.mean(1)))
    np.testing.assert_allclose(result[0], e * by_column[None] * by_row[:, None], atol=1e-5)


def test_ssff_blurs_as_opencv_does():
    random, sigmas = np.random.default_rng(0), (0.5, 1.0, 2.0)
    maps = [random.normal(size=(1, side, side, 4)).astype("f") for side in (16, 8, 4)]
    blurred = [
        cv2.GaussianBlur(x[0], (2 * int(np.ceil(3 * sigma)) + 1,) * 2, sigma, borderType=cv2.BORDER_CONSTANT)[None]
        for x, sigma in zip(maps, sigmas, strict=True)
    ]
    plain, variables = jax.jit(lambda: nn.SSFF().init_with_output(jax.random.key(0), *blurred, nn.Mode()))()
    np.testing.assert_allclose(jax.jit(lambda: nn.SSFF(sigmas).apply(variables, *maps, nn.Mode()))(), plain, atol=1e-5)

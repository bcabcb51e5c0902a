"""The papers' training recipes, Ultralytics' and our own."""

from dataclasses import replace

from uavjax.losses import LossConfig
from uavjax.training import Augment, Optimiser, Recipe

MSUD_VISDRONE = Recipe(augment=Augment(plain_epochs=10))

FSTD_VISDRONE = Recipe(
    epochs=80, batch_size=2, image_size=800, crop=True, optimiser=Optimiser(final_fraction=0.1, decay="cosine")
)
FSTD_UAVDT = replace(FSTD_VISDRONE, image_size=640, crop=False)
FSTD_VOC = replace(FSTD_UAVDT, epochs=300)

ULTRALYTICS = replace(
    MSUD_VISDRONE,
    epochs=100,
    loss=LossConfig(
        min_side=16, one_to_one_k=7, first_weights=(0.8, 0.2), last_weights=(0.1, 0.9), ignore_regions=False
    ),
    nms=True,
    box_bias=2.0,
)
"""How Ultralytics 8.4 trains YOLOv10 with SGD."""

QUICK = Recipe(
    epochs=100,
    optimiser=Optimiser("muon", rate=0.012, momentum=0.9, weight_decay=0.05, warmup_epochs=1, images_per_update=1),
    augment=Augment(plain_epochs=10),
    loss=LossConfig(min_side=8),
    box_slope=0.5,
    init_rate_factor=0.1,
)
"""Our own, for learning the most in few steps."""

RECIPES = {
    "quick": QUICK,
    "msud-visdrone": MSUD_VISDRONE,
    "fstd-visdrone": FSTD_VISDRONE,
    "fstd-uavdt": FSTD_UAVDT,
    "fstd-voc": FSTD_VOC,
    "ultralytics": ULTRALYTICS,
}

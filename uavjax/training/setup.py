"""Fitting a model and a recipe to the data and the devices at hand."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from uavjax import boxes, sharding
from uavjax.checkpoint import Weights
from uavjax.console import say
from uavjax.data.pool import IGNORED, Items
from uavjax.errors import UserError
from uavjax.models import ModelConfig, YoloV5Config, YoloV10Config
from uavjax.training import anchors
from uavjax.training.recipe import Recipe
from uavjax.types import Split, override

CPU_PIXELS = 4 * 640**2
"""The most in a recipe's batch on the CPU, where MSUD-YOLO takes 1.3 GB for each 640-pixel image."""


def adapt(config: ModelConfig, recipe: Recipe, items: Items, init: Weights | None) -> ModelConfig:
    """The config with the recipe's head options, and with anchors that suit the boxes."""
    if isinstance(config, YoloV10Config):
        return override(config, nms=recipe.nms, box_bias=recipe.box_bias, box_slope=recipe.box_slope)
    if not isinstance(config, YoloV5Config) or config.head:
        return config
    if init and isinstance(init.config, YoloV5Config) and np.shape(init.config.anchors) == np.shape(config.anchors):
        config = replace(config, anchors=init.config.anchors)
    sizes = boxes.sizes(items.boxes[items.labels != IGNORED])
    sizes = sizes[(sizes > 2).all(1)]  # Augmentation drops the rest.
    if recipe.refit_anchors and (fitted := anchors.refit(config.anchors, sizes)) != config.anchors:
        before, after = (anchors.recall(these, sizes) for these in (config.anchors, fitted))
        say(f"Refitted the anchors: {after:.1%} of the boxes now match one, up from {before:.1%}.")
        return replace(config, anchors=fitted)
    return config


def check_batch(asked: int | None) -> None:
    """A batch that the user names is never changed, so it must suit the devices as it is."""
    if asked and asked % jax.device_count():
        raise UserError(f"--batch-size {asked} does not divide over the {jax.device_count()} devices")


def cut_for_cpu(recipe: Recipe) -> Recipe:
    """The recipe with a batch that a laptop can hold, if there is no accelerator."""
    most = max(CPU_PIXELS // recipe.image_size**2, 2)
    return replace(recipe, batch_size=min(recipe.batch_size, most)) if jax.default_backend() == "cpu" else recipe


def grown(batch_size: int) -> int:
    """The least batch of at least this size that divides over the devices."""
    return math.ceil(batch_size / jax.device_count()) * jax.device_count()


def mesh_for(batch_size: int) -> Mesh:
    """All devices; but a resumed run keeps its batch, and takes as many of one host's devices as divide it."""
    count = max(count for count in range(1, jax.device_count() + 1) if batch_size % count == 0)
    if count < jax.device_count():
        problem = f"this run's batch of {batch_size} does not divide over {jax.device_count()} devices"
        if jax.process_count() > 1:
            raise UserError(f"{problem}; resume it on a number that divides it")
        say(f"Using {count}: {problem}.")
    return sharding.mesh(jax.devices()[:count])


def check_labels(split: Split, items: Items) -> None:
    labels = items.labels[items.labels != IGNORED]
    if not len(labels):
        raise UserError(f"the '{split.name}' split has no boxes to train on")
    if labels.min() < 0 or labels.max() >= len(split.classes):
        span = f"from {labels.min()} to {labels.max()}"
        raise UserError(f"the '{split.name}' split has {len(split.classes)} classes but labels {span}")
    if items.empty_boxes:
        say(f"Left out {items.empty_boxes} boxes with no area inside their image.")


def fingerprint(split: Split) -> dict[str, Any]:
    """Changes with the names, sizes and labels of a split's images, and not with its place on disk."""
    digest = hashlib.sha256()
    for sample in split:
        digest.update(ascii((sample.id, int(sample.height), int(sample.width))).encode())
        digest.update(np.column_stack([sample.boxes, sample.labels, sample.kinds]).astype("<f8").tobytes())
    return {"images": len(split), "names and labels": digest.hexdigest()[:16]}


def weights_fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(weights.variables):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]

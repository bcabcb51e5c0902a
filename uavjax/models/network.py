"""The network that every config builds: a backbone, a neck and a head."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from flax import linen
from jaxtyping import Array, Shaped

from uavjax.errors import UserError
from uavjax.losses import LossConfig
from uavjax.nn import Block, Mode
from uavjax.predictions import Predictions

Variables = dict[str, Any]
"""Linen's nested dicts, under "params" and "batch_stats"."""

STRIDE = 32
"""Both sides of the input must be multiples of this."""


class Network(linen.Module):
    """Maps RGB images, uint8 or floats in [0, 1], to `Predictions`."""

    backbone: linen.Module
    neck: linen.Module
    head: linen.Module
    dtype: Any = jnp.float32
    """The arithmetic of the layers. Parameters, statistics and outputs are float32."""
    box_loss: str = "ciou"
    """What the training step uses, unless its recipe names another."""

    def __call__(self, images: Shaped[Array, "batch height width 3"], mode: Mode | None = None) -> Predictions:
        if images.ndim != 4 or images.shape[3] != 3 or images.shape[1] % STRIDE or images.shape[2] % STRIDE:
            raise UserError(
                f"images must be (batch, height, width, 3), sides multiples of {STRIDE}; got {images.shape}"
            )
        mode = mode or Mode()
        x = jnp.asarray(images)
        x = x.astype(jnp.float32) / 255 if x.dtype == jnp.uint8 else x
        maps = self.neck(self.backbone(x.astype(self.dtype), mode), mode)
        return self.head(maps, tuple(images.shape[1] // level.shape[1] for level in maps), mode)


@dataclass(frozen=True)
class ModelConfig(ABC):
    """What both families share. Change a preset with `dataclasses.replace`."""

    width: float = 0.5
    """Multiplies the channels, which are then rounded up to a multiple of 8. YOLO's n, s and m are 0.25, 0.5, 0.75."""
    depth: float = 0.33
    """Multiplies the number of units in a block. YOLO's n and s are 0.33, m is 0.67."""
    unit: Block | None = None
    """Replaces the residual units of the backbone."""
    backbone: linen.Module | None = None
    """Replaces the backbone: (images, mode) -> maps at strides 4, 8, 16 and 32."""
    neck: linen.Module | None = None
    """Replaces the neck: (those maps, mode) -> maps for the head, finest first."""
    head: Callable[[int], linen.Module] | None = None
    """Replaces the head. Given the class count, returns a module: (maps, strides, mode) -> Predictions."""
    box_loss: str = "ciou"
    """The box loss that this model trains with, unless the recipe names another."""

    def __post_init__(self) -> None:
        LossConfig(self.box_loss)  # Refuses an unknown name.
        for name in ("width", "depth"):
            if not 0 < getattr(self, name) <= 4:
                raise UserError(f"{name} must be above 0 and at most 4; got {getattr(self, name)}")

    def channels(self, nominal: int) -> int:
        return 8 * math.ceil(nominal * self.width / 8)

    def repeats(self, nominal: int) -> int:
        return max(round(nominal * self.depth), 1)

    def build(self, num_classes: int, dtype: Any = jnp.float32) -> Network:
        if not 1 <= num_classes <= 100_000:
            raise UserError(f"the class count must be between 1 and 100,000; got {num_classes}")
        backbone, neck, head = self.parts(num_classes)
        head = self.head(num_classes) if self.head else head
        return Network(self.backbone or backbone, self.neck or neck, head, jnp.dtype(dtype), self.box_loss)

    @abstractmethod
    def parts(self, num_classes: int) -> tuple[linen.Module, linen.Module, linen.Module]:
        """The family's own backbone, neck and head."""

"""What every head returns and every loss takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


class Level(NamedTuple):
    """One output map. Its locations run over rows, then columns, then anchors."""

    stride: int
    height: int
    width: int
    anchors: tuple[tuple[float, float], ...] = ()
    """(width, height) in pixels; empty for an anchor-free head."""

    @property
    def per_cell(self) -> int:
        return max(len(self.anchors), 1)

    @property
    def locations(self) -> int:
        return self.height * self.width * self.per_cell

    @property
    def points(self) -> Float[Array, "locations 2"]:
        """The (x, y) centre of each location's cell, in pixels."""
        x, y = (lax.broadcasted_iota(jnp.float32, (self.height, self.width, self.per_cell, 1), axis) for axis in (1, 0))
        return (jnp.concatenate([x, y], -1).reshape(-1, 2) + 0.5) * self.stride


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Predictions:
    """A network's float32 outputs at every location of every level, finest level first."""

    logits: Float[Array, "batch locations classes"]
    boxes: Float[Array, "batch locations 4"]
    """(left, top, right, bottom) in input pixels."""
    levels: tuple[Level, ...] = field(metadata={"static": True})
    objectness: Float[Array, "batch locations"] | None = None
    """Logits, from an anchor head."""
    distributions: Float[Array, "batch locations 4 bins"] | None = None
    """Logits over each side's distance from the cell centre, in cells, from a dual head."""
    one_to_one: "Predictions | None" = None
    """A dual head's second copy, in training; the other fields then come from the one-to-many copy."""
    needs_nms: bool = field(default=True, metadata={"static": True})

    @property
    def scores(self) -> Float[Array, "batch locations classes"]:
        scores = jax.nn.sigmoid(self.logits)
        return scores if self.objectness is None else scores * jax.nn.sigmoid(self.objectness)[..., None]

    @property
    def points(self) -> Float[Array, "locations 2"]:
        return jnp.concatenate([level.points for level in self.levels])

    @property
    def strides(self) -> Float[Array, " locations"]:
        return jnp.concatenate([jnp.full(level.locations, level.stride, jnp.float32) for level in self.levels])

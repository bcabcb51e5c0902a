"""The options of prediction."""

from dataclasses import dataclass, replace
from numbers import Integral

from uavjax.checkpoint import Weights
from uavjax.errors import UserError
from uavjax.models import STRIDE

OVERLAP = 0.2
"""The share of a tile that its neighbour sees too, unless the settings give another."""


@dataclass(frozen=True)
class Settings:
    """How to predict. What is None is taken from the weights or the device."""

    image_size: int | None = None
    """The long side to which each image, or each tile, is scaled for the network."""
    confidence: float = 0.25
    """Only scores above this are kept."""
    iou: float | None = None
    """The overlap above which NMS drops a box. By default 0.6 for a head that needs NMS, and no NMS for an NMS-free
    head; giving a value turns NMS on for either."""
    max_detections: int = 1000
    """The cap for each image or, by tiles, for each tile's worth of area."""
    multi_label: bool = False
    """Let a box have several classes, as scoring wants, and not only its best."""
    tile: int | None = None
    """The side of a tile in source pixels, or 0 for no tiles. By default, that of the crops trained on, if any."""
    overlap: float | None = None
    """The share of a tile that its neighbour sees too."""
    batch_size: int | None = None
    """Images or tiles at a time, over all local devices together."""
    value_range: tuple[float, float] | None = None
    """The values of black and white, for 16-bit and floating-point images."""
    whole_image: bool = True
    """By tiles, also look for large objects in the whole image, scaled down."""

    def __post_init__(self) -> None:
        whole = {"image_size": (STRIDE, 8192), "max_detections": (1, 100_000), "batch_size": (1, 4096)}
        for name, (low, high) in (whole | ({"tile": (STRIDE, 16384)} if self.tile else {})).items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
                raise UserError(f"--{name.replace('_', '-')} must be a whole number from {low} to {high}; got {value}")
        for name in ("confidence", "iou"):
            if (value := getattr(self, name)) is not None and not 0 <= value < 1:
                raise UserError(f"--{name} must be at least 0 and below 1; got {value}")
        if self.overlap is not None and not 0 <= self.overlap <= 0.75:
            raise UserError(f"--overlap is a share of the tile, from 0 to 0.75; got {self.overlap}")
        if self.value_range and not self.value_range[0] < self.value_range[1]:
            raise UserError(f"--value-range must rise from black to white; got {self.value_range}")

    def resolve(self, weights: Weights) -> "Settings":
        """These settings with `image_size`, `tile` and, if there are tiles, `overlap` filled in."""
        tile = (weights.tile or 0) if self.tile is None else self.tile
        if self.overlap is not None and not tile:
            raise UserError("--overlap does nothing without tiles; give --tile too")
        if not (self.whole_image or tile):
            raise UserError("--no-whole-image does nothing without tiles; give --tile too")
        overlap = OVERLAP if tile and self.overlap is None else self.overlap
        return replace(self, image_size=self.image_size or weights.image_size, tile=tile, overlap=overlap)

"""Image files to RGB arrays."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

Image = UInt8[np.ndarray, "height width 3"]
ImageSource = Path | np.ndarray | Callable[[], np.ndarray]


def read(source: ImageSource | str) -> Image:
    """The upright RGB pixels of a file, an array or a function that returns one."""
    if isinstance(source, str | Path):
        return cv2.imread(str(source), cv2.IMREAD_COLOR_RGB)
    return source() if callable(source) else source


def fit(height: int, width: int, side: int) -> tuple[int, int]:
    """The (height, width) of an image scaled so that its long side is `side`."""
    scale = side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def resize(image: Image, height: int, width: int) -> Image:
    """Scale an image. Training and prediction both come here, so a network sees the same pixels in each."""
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)

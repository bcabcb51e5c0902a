"""uavjax info"""

from json import dumps
from pathlib import Path

import tyro

from uavjax.errors import UserError


def run(
    model: tyro.conf.Positional[str],
    classes: int | None = None,
    image_size: int = 640,
    width: float | None = None,
    depth: float | None = None,
    json: bool = False,
) -> None:
    """Count a model's parameters and operations, block by block.

    Args:
        model: A model's name, or a path to weights.
        classes: The number of classes; by default 10, or that of the weights.
        image_size: The side of the input for which operations are counted.
        width: Multiplies the channels; the presets have 0.5.
        depth: Multiplies the units in a block; the presets have 0.33.
        json: Print one JSON object.
    """
    from uavjax import checkpoint, configs, models
    from uavjax.types import override

    if image_size % models.STRIDE or image_size < 1:
        raise UserError(f"--image-size must be a multiple of {models.STRIDE}; got {image_size}")
    if model not in configs.MODELS and (Path(model).exists() or "/" in model):
        weights = checkpoint.read(model)
        config, count = weights.config, len(weights.classes)
    else:
        config, count = configs.model(model), 10
    count = count if classes is None else classes
    summary = models.summarise(override(config, width=width, depth=depth).build(count), image_size)
    figures = {name: getattr(summary, name) for name in ("train_params", "deployed_params", "gflops")}
    print(dumps({"model": model, "classes": count, "image_size": image_size, **figures}) if json else summary)

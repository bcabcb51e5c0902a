"""Starting a network from the weights of another."""

import re
from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from uavjax.checkpoint.weights import Weights
from uavjax.errors import UserError
from uavjax.models import AnchorHead, DualHead, Network, Variables

Path = tuple[str, ...]
Layer = dict[Path, np.ndarray]


def seed(network: Network, variables: Variables, source: Weights, classes: Sequence[str]) -> tuple[Variables, str]:
    """Copy each layer of `source` that has the name and shapes of one in `variables`, and say in a line what it took.

    A convolution and its norm are one layer. The output layers keep the rows of the classes that both have by name,
    and an anchor head keeps its box and objectness rows. Everything else stays as it was.
    """
    ours, theirs = _layers(variables), _layers(source.variables)
    rows = _class_rows(source.classes, classes)
    taken: dict[Path, Layer] = {}
    values, classes_taken = 0, 0
    for name, layer in ours.items():
        if name not in theirs or theirs[name].keys() != layer.keys():
            continue
        width = next(iter(layer.values())).shape[-1:]
        outputs = _output_rows(network, name, width, rows, len(source.classes))
        if outputs is None:
            if all(theirs[name][path].shape == leaf.shape for path, leaf in layer.items()):
                taken[name] = theirs[name]
                values += _count(layer)
        elif (outputs >= 0).any() and _same_inputs(theirs[name], layer, width[0], len(classes), len(source.classes)):
            taken[name] = {
                path: np.where(outputs >= 0, theirs[name][path][..., outputs], leaf) for path, leaf in layer.items()
            }
            values += round(_count(layer) * float((outputs >= 0).mean()))
            classes_taken = int((rows >= 0).sum())
    if not taken:
        raise UserError("no layer of the --init weights fits this model; they need the same family and width")

    shares = ", ".join(
        f"{part} {sum(name[0] == part for name in taken)}/{sum(name[0] == part for name in ours)}"
        for part in ("backbone", "neck", "head")
    )
    report = (
        f"took {len(taken)} of {len(ours)} layers ({shares}), {values / sum(map(_count, ours.values())):.0%} of the "
        f"parameters, and the outputs of {classes_taken} of {len(classes)} classes"
    )
    leaves = {path: leaf for layer in (ours | taken).values() for path, leaf in layer.items()}
    return {collection: {} for collection in variables} | unflatten_dict(leaves), report


def _layers(variables: Variables) -> dict[Path, Layer]:
    layers: dict[Path, Layer] = defaultdict(dict)
    for path, leaf in flatten_dict(jax.device_get(variables)).items():
        layers[path[1:-2] if path[-2] == "norm" else path[1:-1]][path] = leaf
    return dict(layers)


def _count(layer: Layer) -> int:
    return sum(leaf.size for path, leaf in layer.items() if path[0] == "params")


def _class_rows(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """For each new class its old index, or -1. Where the counts are equal, an unmatched class counts as renamed."""
    if tuple(old) == tuple(new):
        return np.arange(len(new))
    index = {name.casefold(): row for row, name in enumerate(old)}
    rows = np.array([index.get(name.casefold(), -1) for name in new])
    if len(old) == len(new):
        own = np.arange(len(new))
        rows = np.where((rows < 0) & ~np.isin(own, rows), own, rows)
    return rows


def _output_rows(
    network: Network, name: Path, width: tuple[int, ...], rows: np.ndarray, old_classes: int
) -> np.ndarray | None:
    """For a layer whose outputs are classes: the source's channel for each of its channels, or -1."""
    if name[0] == "head" and isinstance(network.head, DualHead) and re.fullmatch(r"class\d+_out", name[-1]):
        return rows
    if name[0] == "head" and isinstance(network.head, AnchorHead):
        one = np.concatenate([np.arange(5), np.where(rows >= 0, rows + 5, -1)])
        starts = np.arange(width[0] // len(one))[:, None] * (5 + old_classes)
        return np.where(one >= 0, one + starts, -1).ravel()
    return None


def _same_inputs(old: Layer, new: Layer, width: int, new_classes: int, old_classes: int) -> bool:
    """Whether two output layers differ in their classes alone."""
    anchors = 1 if width == new_classes else width // (5 + new_classes)
    old_width = width + anchors * (old_classes - new_classes)
    return all(old[path].shape == (*leaf.shape[:-1], old_width) for path, leaf in new.items())

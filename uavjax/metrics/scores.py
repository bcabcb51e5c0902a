"""The result of scoring, and the ways it is shown."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from rich.cells import cell_len


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """A protocol's figures in percent: `scores["AP50"]`. A figure with no box to find is NaN."""

    protocol: str
    split: str
    max_detections: int | None
    cap_per: str
    images: int
    classes: tuple[str, ...]
    boxes: Int[np.ndarray, " classes"]
    """How many there were to find."""
    weights: Float[np.ndarray, " classes"]
    """How much each class counts in the overall figures."""
    overall: Mapping[str, float]
    by_class: Mapping[str, Float[np.ndarray, " classes"]]
    curves: Float[np.ndarray, "classes 101"]
    """The best precision at recalls of at least 0, 1, ..., 100 percent."""
    curve_iou: float
    computed_by: str = "uavjax"

    def __getitem__(self, figure: str) -> float:
        if figure not in self.overall:
            raise KeyError(f"the {self.protocol} protocol has no {figure!r}; it has {', '.join(self.overall)}")
        return self.overall[figure]

    def __contains__(self, figure: str) -> bool:
        return figure in self.overall

    @property
    def headline(self) -> float:
        """The figure to rank detectors by: the protocol's AP, or 0 where there was nothing to find."""
        return _defined(self["AP"]) or 0.0

    @property
    def per_class(self) -> dict[str, dict[str, float]]:
        """Each class's count of boxes and its figures. A name that two classes share gets their labels added."""
        repeated = len(set(self.classes)) < len(self.classes)
        return {
            f"{name} ({label})" if repeated and self.classes.count(name) > 1 else name: {
                "boxes": int(self.boxes[label]),
                **{figure: float(values[label]) for figure, values in self.by_class.items()},
            }
            for label, name in enumerate(self.classes)
        }

    @property
    def title(self) -> str:
        """The protocol, split and cap, without which a score means little."""
        by = "" if self.computed_by == "uavjax" else f" (by {self.computed_by})"
        cap = f"up to {self.max_detections} detections per {self.cap_per}" if self.max_detections else "no cap"
        images = "1 image" if self.images == 1 else f"{self.images:,} images"
        return f"{self.protocol} protocol{by}, {self.split} split ({images}), {cap}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with None for what is undefined."""
        return {
            "protocol": self.protocol,
            "split": self.split,
            "max_detections": self.max_detections,
            "images": self.images,
            "boxes": int(self.boxes.sum()),
            "computed_by": self.computed_by,
            **{figure: _defined(value) for figure, value in self.overall.items()},
            "per_class": {name: {k: _defined(v) for k, v in row.items()} for name, row in self.per_class.items()},
        }

    def _cells(self) -> list[list[str]]:
        """A header, the overall row, and a row for each class that has boxes."""
        rows = [("all", {"boxes": int(self.boxes.sum()), **self.overall})]
        rows += [(name, row) for name, row in self.per_class.items() if row["boxes"] and len(self.classes) > 1]
        return [["class", "boxes", *self.overall]] + [
            [name, f"{row['boxes']:,}", *("-" if math.isnan(row[f]) else f"{row[f]:.2f}" for f in self.overall)]
            for name, row in rows
        ]

    def __repr__(self) -> str:
        cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in self._cells()]
        first, *widths = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, values, widths)])
            for name, *values in cells
        ]
        return "\n".join([self.title, *lines])

    def _repr_html_(self) -> str:
        header, *rows = ([html.escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(f"<tr><th>{name}</th><td>{'</td><td>'.join(values)}</td></tr>" for name, *values in rows)
        # The two classes keep MathJax, old and new, from typesetting a name with dollar signs in it.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self.title)}</caption>'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value

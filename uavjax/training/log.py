"""What a run remembers besides its weights, and how it tells the user."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from uavjax.checkpoint import Run
from uavjax.errors import UserError, import_extra
from uavjax.training.step import Metrics

MOST_SKIPPED = 25
"""Training stops after this many non-finite steps in a row."""


@dataclass
class Log:
    """Stored as JSON in every checkpoint, so that a resumed run's log is that of an unbroken one."""

    batch_size: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    best: float | None = None
    rate: float = 0.0
    skipped_in_a_row: int = 0
    # The rest covers the epoch under way.
    sums: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    skipped: int = 0
    unassigned: int = 0

    def add(self, metrics: Metrics) -> None:
        metrics = jax.device_get(metrics)
        self.rate = float(metrics.rate)
        if metrics.finite:
            self.sums = {name: self.sums.get(name, 0) + float(value) for name, value in metrics.losses.items()}
            self.steps, self.skipped_in_a_row = self.steps + 1, 0
            self.unassigned += int(metrics.unassigned)
            return
        self.skipped, self.skipped_in_a_row = self.skipped + 1, self.skipped_in_a_row + 1
        if self.skipped_in_a_row >= MOST_SKIPPED:
            terms = " and ".join(name for name, value in metrics.losses.items() if not abs(value) < float("inf"))
            raise UserError(
                f"training diverged: the {f'{terms} loss' if terms else 'gradient'} was not finite for {MOST_SKIPPED} "
                "steps in a row; start a new run with a lower --optimiser.rate or --precision float32"
            )

    @property
    def losses(self) -> dict[str, float]:
        return {name: total / self.steps for name, total in sorted(self.sums.items())}

    def status(self) -> str:
        return "  ".join([*(f"{name} {value:.3f}" for name, value in self.losses.items()), f"rate {self.rate:.2g}"])

    def close_epoch(self) -> dict[str, Any]:
        row = {"epoch": len(self.rows) + 1, "losses": self.losses, "learning_rate": self.rate}
        self.rows.append(row | {"skipped_steps": self.skipped, "unassigned_boxes": self.unassigned})
        self.sums, self.steps, self.skipped, self.unassigned = {}, 0, 0, 0
        return self.rows[-1]

    def write(self, run: Run) -> None:
        run.write_text("log.jsonl", "".join(json.dumps(row, sort_keys=True) + "\n" for row in self.rows))


class TensorBoard:
    """Writes log rows as events. What an earlier attempt wrote past the `done` epochs is hidden."""

    def __init__(self, run: Run, done: int) -> None:
        module = import_extra("tensorboardX", "tensorboard")
        self._writer = module.SummaryWriter(str(run.folder / "tensorboard"), purge_step=done + 1)

    def add(self, row: dict[str, Any]) -> None:
        values = {f"{group}/{name}": row[group][name] for group in ("losses", "scores") for name in row.get(group, ())}
        for name, value in (values | {"learning_rate": row["learning_rate"]}).items():
            if isinstance(value, float):
                self._writer.add_scalar(name, value, row["epoch"])

    def __enter__(self) -> "TensorBoard":
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()


def publish(run: Run, paint: Callable[[Path], object]) -> None:
    """Have `paint` fill a local folder, and copy its files to the run's, which may be in a bucket."""
    if jax.process_index() == 0:
        with tempfile.TemporaryDirectory() as local:
            paint(Path(local))
            for file in Path(local).iterdir():
                run.write_bytes(file.name, file.read_bytes())

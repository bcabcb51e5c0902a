"""What every benchmark needs: a fair clock, the hardware's name and the real data."""

import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path


def shared() -> Path:
    if not os.environ.get("UAVJAX_SHARED"):
        sys.exit("set UAVJAX_SHARED to the folder that holds data/ and peers/ (see docs/development.md)")
    return Path(os.environ["UAVJAX_SHARED"])


def hardware() -> str:
    import jax

    return f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores, jax {jax.__version__}"


def race(ours: Callable[[], object], peer: Callable[[], object], repeats: int = 5) -> tuple[float, float]:
    """Median seconds of each, taking turns after one untimed call. Each must wait for its own result."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(repeats + 1):
        for function, spent in zip((ours, peer), times, strict=True):
            start = time.perf_counter()
            function()
            spent.append(time.perf_counter() - start)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


def report(job: str, ours: float, peer: float, peer_name: str) -> None:
    print(f"{job}: uavjax {ours * 1e3:.4g} ms, {peer_name} {peer * 1e3:.4g} ms, {peer / ours:.2f}x", flush=True)

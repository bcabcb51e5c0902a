"""The fault drill: break real `uavjax train` processes, and check what they say and what they leave behind.

    python -m benchmarks.faults [DRILL ...]

It takes about ten minutes of one core, on Linux. The networks are the tests' stand-ins, so that a start is cheap.
"""

import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import hardware
from tests import stand_ins
from tests.checkpoint.samples import assert_same_bits
from tests.training import jobs
from uavjax import checkpoint, training

DRILLS = (
    "kills",
    "full_disk",
    "truncated",
    "unreadable_image",
    "loader_dies",
    "out_of_memory",
    "two_hosts",
    "flat_memory",
)
EPOCHS, STEPS = 40, 120
OFTEN = "--save-seconds", 0
PATIENCE = 150
"""Seconds after a fault beyond which a process counts as hung. JAX gives a silent host 100."""


class Drill:
    def __init__(self, folder: Path) -> None:
        self.folder, self.data = folder, jobs.write_scenes(folder / "data")
        self.started: list[subprocess.Popen[str]] = []

    def kills(self) -> str:
        run, chance, during_saves = self.folder / "kills", random.Random(0), 0
        for attempt in range(20):
            step = last_step(run)
            process = self.start(run, *OFTEN)
            if attempt % 10 == 0:  # While starting, restoring or compiling.
                wait_for(process, lambda: holds_lock(process))  # noqa: B023
                time.sleep(chance.uniform(0, 1))
            else:
                wait_for_step(process, run, step + chance.randint(1, 3))
                time.sleep(chance.uniform(0, 0.2))
            process.kill()
            said = jobs.finish(process, -signal.SIGKILL)
            assert "damaged" not in said, said
            assert attempt % 10 == 0 or not step or f"Resuming at step {step}:" in said, said
            during_saves += any(not (path / "checkpoint.json").exists() for path in run.glob("checkpoints/*"))
            if last_step(run):
                checkpoint.read(run / "last", stand_ins.DUAL)
                checkpoint.read(run / "best", stand_ins.DUAL)
        assert during_saves
        self.resume(run)
        return f"20 kills, {during_saves} of them during a save; every checkpoint loaded"

    def full_disk(self) -> str:
        disk, run = self.folder / "disk", self.folder / "full"
        disk.mkdir()
        # A disk that only this job sees, with room for two checkpoints and a half. What is left on it is copied out.
        size = int(2.5 * sum(path.stat().st_size + 4096 for path in newest(self.unbroken).rglob("*") if path.is_file()))
        script = 'mount -t tmpfs -o size=$0 none "$1" && { "${@:3}"; status=$?; cp -r "$1/run" "$2"; exit $status; }'
        prefix = "unshare", "--map-root-user", "--mount", "bash", "-c", script, str(size), str(disk), str(run)
        message = complaint(self.start(disk / "run", *OFTEN, prefix=prefix), "No space left on device")
        assert last_step(run) == 2
        self.resume(run)
        return message

    def truncated(self) -> str:
        run = shutil.copytree(self.unbroken, self.folder / "truncated")
        file = max((newest(run) / "state").rglob("*"), key=lambda path: path.stat().st_size)
        file.write_bytes(file.read_bytes()[:1000])
        (line,) = [line for line in self.resume(run).splitlines() if "damaged" in line]
        return line

    def unreadable_image(self) -> str:
        run = self.folder / "unreadable"
        process = self.start(run, *OFTEN, "--cache", "none")
        wait_for_step(process, run, 5)
        image = min(self.data.glob("images/train/*"))
        content = image.read_bytes()
        image.write_bytes(content[:200])
        try:
            message = complaint(process, image.name)
        finally:
            image.write_bytes(content)
        assert last_step(run) >= 5
        self.resume(run)
        return message

    def loader_dies(self) -> str:
        run = self.folder / "loader"
        process = jobs.start(["break-loader"], self.command(run, *OFTEN), module="benchmarks.faults")
        self.started.append(process)
        message = complaint(process, "out of host memory")
        assert last_step(run) == 10
        self.resume(run)
        return message

    def out_of_memory(self) -> str:
        run = self.folder / "memory"
        message = complaint(self.start(run, "--batch-size", 4096, "--image-size", 2048), "lower --batch-size")
        self.resume(run)
        return message

    def two_hosts(self) -> str:
        run, lines = self.folder / "hosts", []

        def both() -> list[subprocess.Popen[str]]:
            step, processes = last_step(run), [self.start(run, *OFTEN, *host) for host in jobs.hosts()]
            wait_for_step(processes[0], run, step + 1)
            return processes

        for dying in (1, 0):
            processes = both()
            processes[dying].kill()
            began = time.monotonic()
            said = processes[1 - dying].communicate(timeout=PATIENCE)[1]
            reasons = [line for line in said.splitlines() if "another host" in line or "Terminating process" in line]
            assert processes[1 - dying].returncode and reasons, said
            lines.append(f"host {dying} killed; the other ended in {time.monotonic() - began:.0f} s: {reasons[0]}")

        processes = both()
        processes[1].terminate()
        said, _ = (jobs.finish(process, 128 + signal.SIGTERM, PATIENCE) for process in processes)
        assert f"Saved at step {last_step(run)}." in said
        lines.append("SIGTERM to host 1: both saved and left")

        # The second host has its own copy of the data, so only it meets the broken image.
        own = shutil.copytree(self.data, self.folder / "own")
        step, (first, second) = last_step(run), jobs.hosts()
        processes = [
            self.start(run, *OFTEN, *first),
            self.start(run, *OFTEN, *second, "--data", own, "--cache", "none"),
        ]
        wait_for_step(processes[0], run, step + 1)
        min(own.glob("images/train/*")).write_bytes(b"")
        lines.append(f"an image breaks on host 1: {complaint(processes[1], 'train_00000.png')}")
        assert "another host" in processes[0].communicate(timeout=PATIENCE)[1] and processes[0].returncode

        assert f"Resuming at step {last_step(run)}:" in jobs.finish(self.start(run))
        assert [row["epoch"] for row in jobs.log(run)] == list(range(1, EPOCHS + 1))
        return "\n  ".join(["", *lines, "the run then finished on one host"])

    def flat_memory(self) -> str:
        """Over ten times the demo's steps and epochs."""
        run, data = self.folder / "long", jobs.write_scenes(self.folder / "more", 256, 32)
        options = "--data", data, "--epochs", 100, "--validate-every", 2, "--cache", "none"
        process, taken = self.start(run, *options, model="anchored"), []
        for step in range(64, 3200, 64):
            wait_for_step(process, run, step)
            taken.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        jobs.finish(process)
        early, late = np.median(taken[5:15]), np.median(taken[-10:])
        assert late < 1.05 * early, np.round(taken)
        return f"3,200 steps, 50 validations and saves: {early:.0f} MB a fifth of the way, {late:.0f} MB at the end"

    def command(self, run: Path, *options: object, model: str = "dual") -> list[str]:
        return jobs.train(model, self.data, run, "--epochs", EPOCHS, "--validate-every", 5, *options)

    def start(
        self, run: Path, *options: object, model: str = "dual", prefix: tuple[str, ...] = ()
    ) -> subprocess.Popen[str]:
        self.started.append(jobs.start(self.command(run, *options, model=model), prefix=prefix))
        return self.started[-1]

    @cached_property
    def unbroken(self) -> Path:
        jobs.finish(self.start(self.folder / "unbroken"))
        return self.folder / "unbroken"

    def resume(self, run: Path) -> str:
        """Finish the run, check that it equals one that met no fault, and return what it said."""
        expected, expected_progress = jobs.outcome(self.unbroken)
        said = jobs.finish(self.start(run))
        state, progress = jobs.outcome(run)
        assert_same_bits(state, expected)
        assert state["step"] == STEPS and json.dumps(progress) == json.dumps(expected_progress)
        assert jobs.log(run) == jobs.log(self.unbroken)
        assert_same_bits(*(checkpoint.read(path, stand_ins.DUAL).variables for path in (run, self.unbroken)))
        return said


def newest(run: Path) -> Path:
    return max(run.glob("checkpoints/*/checkpoint.json")).parent


def last_step(run: Path) -> int:
    try:
        return int(newest(run).name.partition("step")[2])
    except (ValueError, FileNotFoundError):  # There is none yet, or an old one was removed during the search.
        return 0


def holds_lock(process: subprocess.Popen[str]) -> bool:
    return any(file.path.endswith("/.lock") for file in psutil.Process(process.pid).open_files())


def wait_for(process: subprocess.Popen[str], condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "the job hangs"
        time.sleep(0.03)


def wait_for_step(process: subprocess.Popen[str], run: Path, step: int) -> None:
    wait_for(process, lambda: last_step(run) >= step)


def complaint(process: subprocess.Popen[str], words: str) -> str:
    """The one line with which the process fails."""
    said = jobs.finish(process, 1, PATIENCE)
    lines = [line for line in said.splitlines() if line.startswith("uavjax: ")]
    assert len(lines) == 1 and words in lines[0] and "Traceback" not in said, said
    return lines[0]


def break_loader() -> None:
    """The loader's workers are threads, which die only of an exception. This one's is a real failed allocation."""
    prepare = training.Loader.prepare
    training.Loader.prepare = lambda loader, step: np.ones(2**50) if step == 10 else prepare(loader, step)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(DRILLS):
        sys.exit(f"unknown drill {unknown.pop()}; choose from {', '.join(DRILLS)}")
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        drill = Drill(Path(folder))
        try:
            for name in names or DRILLS:
                print(f"{name}: {getattr(drill, name)().replace(folder, '')}", flush=True)
        finally:
            for process in drill.started:
                process.kill()
                process.wait()


if __name__ == "__main__":
    if sys.argv[1:2] == ["break-loader"]:
        break_loader()
        sys.exit(jobs.main(sys.argv[3:]))
    main(sys.argv[1:])

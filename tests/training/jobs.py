"""The real `uavjax` command in processes of its own, with the stand-in networks as "anchored" and "dual".

`python -m tests.training.jobs ARGS + ARGS ...` runs several commands in one process, which saves their imports.
"""

import contextlib
import functools
import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/checkpoint/format1"
QUICK_TO_COMPILE = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"


@contextlib.contextmanager
def quick_to_compile():
    """The same saving as `QUICK_TO_COMPILE`, in this process."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.clear_caches()  # jit would reuse what was compiled the other way, which rounds differently.
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)
        jax.clear_caches()


def write_scenes(folder, train=24, val=7):
    """Seven validation images divide over no count of devices."""
    from uavjax.data import synthetic
    from uavjax.types import Dataset

    splits = {name: synthetic.scenes(count, size=64, name=name) for name, count in (("train", train), ("val", val))}
    return synthetic.write(Dataset("generated", splits), folder)


def train(model, data, out, *options):
    """Arguments for three steps an epoch. Later options override earlier ones."""
    fixed = "--image-size 64 --batch-size 8 --no-pictures --recipe msud-visdrone"
    return ["train", model, "--data", str(data), "--out", str(out), *fixed.split(), *map(str, options)]


def hosts(count=2):
    """Each process's options for a cluster on the loopback address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [["--coordinator", address, "--processes", count, "--process-id", index] for index in range(count)]


def start(*commands, devices=1, prefix=(), module="tests.training.jobs"):
    arguments = [word for command in commands for word in ("+", *command)][1:]
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": QUICK_TO_COMPILE}
    command = [*prefix, sys.executable, "-m", module, *arguments]
    return subprocess.Popen(
        command, cwd=ROOT, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(process, status=0, timeout=600):
    """What the process said, once it has ended with that status."""
    try:
        said = process.communicate(timeout=timeout)[1]
    finally:
        process.kill()
    assert process.returncode == status, f"status {process.returncode}:\n{said}"
    return said


def log(run):
    return [json.loads(line) for line in (Path(run) / "log.jsonl").read_text().splitlines()]


def outcome(run):
    """The last state's arrays by name, read by Orbax alone, and the loop's progress."""
    import orbax.checkpoint as ocp

    last = max(Path(run).glob("checkpoints/*/checkpoint.json"))
    return ocp.PyTreeCheckpointer().restore(last.parent / "state"), json.loads(last.read_text())["progress"]


def main(arguments, **more_commands):
    from jax._src.lib import _jax

    from tests import stand_ins
    from uavjax import cli, configs
    from uavjax.training.step import COMPILER_OPTIONS

    # Gloo would listen wherever the host's name leads.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    COMPILER_OPTIONS.clear()  # They would override QUICK_TO_COMPILE.
    configs.MODELS.update(anchored=stand_ins.ANCHORED, dual=stand_ins.DUAL)
    commands = [list(words) for plus, words in itertools.groupby(arguments, lambda word: word == "+") if not plus]
    for name, *rest in commands:
        if status := more_commands[name](*rest) if name in more_commands else cli.main([name, *rest]):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

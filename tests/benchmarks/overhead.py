"""What a run costs on top of its model: `make bench`. The example's crew, on the scripted model."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import machine
from support.commands import commonadk, fleet_up

WARM_ROUNDS, COLD_ROUNDS = 20, 3
REFUND = "The kettle in order A123 leaks. Can I get a refund?"


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleaved(rounds, works):
    times = [[seconds(work) for work in works.values()] for _ in range(rounds)]
    return dict(zip(works, zip(*times, strict=True), strict=True))


def main(folder):
    desk = shutil.copytree(machine.EXAMPLE, folder / "desk", ignore=shutil.ignore_patterns(".commonadk", "*.db"))
    scripted = ("--scripted", desk / "script.yaml")
    warm = {
        "python -c pass": lambda: subprocess.run([sys.executable, "-c", "pass"], check=True),
        "validate: 5 runtimes": lambda: commonadk("validate", desk),
        "run, fleet up: 1 agent, 1 model call": lambda: commonadk("run", desk, "Hello?"),
        "run, fleet up: 5 agents, 10 model calls": lambda: commonadk("run", desk, REFUND),
    }
    with fleet_up(desk, *scripted) as status:
        interleaved(1, warm)
        times = interleaved(WARM_ROUNDS, warm)
        pids = {"coordinator": status["coordinator"]["pid"]} | {w["runtime"]: w["pid"] for w in status["workers"]}
        memory = {name: psutil.Process(pid).memory_info().rss / 1e6 for name, pid in pids.items()}
    times |= interleaved(COLD_ROUNDS, {"run, no fleet up: 5 agents": lambda: commonadk("run", desk, REFUND, *scripted)})

    floor = statistics.median(times["python -c pass"])
    for name, taken in times.items():
        median = statistics.median(taken)
        print(f"{name:42}{median:7.3f} s ({min(taken):.3f} to {max(taken):.3f}){median / floor:8.1f} x")
    for name, megabytes in memory.items():
        print(f"{name:42}{megabytes:7.0f} MB resident")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        variables = machine.scrubbed(scratch)
        os.environ.clear()
        os.environ.update(variables)
        main(Path(scratch))

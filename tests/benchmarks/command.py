"""`commonadk run`, the whole process: seconds, beside that of commonadk 0.0.2 on the same versions of the SDK"""

import os
import shutil
import subprocess
from functools import partial

from commonadk.environments.runtimes import get_runtime
from support.commands import fleet_up

from . import crews
from .figures import Row, interleaved, seconds
from .processes import peer_python, scripted


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script()) as variables:
        for name in "google-adk", "openai", "langgraph":
            if name in runtimes:
                yield from _compare(folder, get_runtime(name), os.environ | variables, rounds)


def _compare(folder, runtime, variables, rounds):
    def run(command, root, variables):
        line = [command, "run", root, crews.PROMPT, "--target", runtime.name]
        assert crews.ANSWER in subprocess.run(line, env=variables, capture_output=True, text=True, check=True).stdout

    extra = runtime.extra or runtime.name
    old = peer_python(f"0.0.2-{extra}", f"commonadk[{extra}]==0.0.2", constraints=runtime.pins).with_name("commonadk")
    down = crews.write_adder(folder, runtime.name)
    up, theirs = (shutil.copytree(down, f"{down}-{name}") for name in ("up", "old"))
    with fleet_up(up, env=variables):
        warm, cold, beside = interleaved(
            2 * rounds,
            partial(seconds, run, "commonadk", up, variables),
            partial(seconds, run, "commonadk", down, variables),
            partial(seconds, run, old, theirs, variables | runtime.default_variables),
        )
    yield Row(f"{runtime.name}, fleet up", "s", warm, beside, 1 / 5)
    yield Row(f"{runtime.name}, no fleet up", "s", cold, beside, 1.1)

"""The programs under measurement, their environments, and what they use."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
from uv import find_uv_bin

from commonadk.conformance.kit.projects import write_script
from commonadk.environments.cache import cache_folder
from support.machine import INSTALLER_VARIABLES

PROGRAMS = Path(__file__).parent / "programs"


def peer_python(name, *requirements, constraints=()):
    """A scratch environment, which is kept in the cache for the next time."""
    digest = hashlib.sha256(repr((requirements, constraints)).encode()).hexdigest()[:12]
    folder = cache_folder() / "peers" / f"{name}-{digest}"
    python, done = folder / "bin/python", folder / "done"
    if not done.exists():
        uv, online = find_uv_bin(), {"env": INSTALLER_VARIABLES, "check": True, "text": True}
        subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, folder], **online)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, "-c", "-", *requirements]
        subprocess.run(install, input="\n".join(constraints), **online)
        done.touch()
    return python


class Program:
    """One of `programs/`, which answers each line of JSON with another."""

    def __init__(self, name, *arguments, python=sys.executable, variables=None):
        command = [python, PROGRAMS / f"{name}.py", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command, variables = list(map(str, command)), os.environ | (variables or {})
        self._process = subprocess.Popen(command, env=variables, start_new_session=True, **pipes)
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def ask(self, **order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args[1]} has failed")
        return json.loads(line)

    def cpu_for(self, **order):
        """In seconds, over the program and all its descendants."""
        before = cpu_seconds(self.pid)
        self.ask(**order)
        return cpu_seconds(self.pid) - before


@contextlib.contextmanager
def scripted(folder, script):
    """The variables that lead to a scripted model. It has its own process, so that its work counts for nobody."""
    with Program("model", write_script(folder / "model.yaml", script)) as model:
        url = model.ask()
        yield {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}


def family(pid):
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def cpu_seconds(pid):
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def worker_seconds(pid):
    """Of the workers among its descendants, with what they start."""
    workers = (each for each in family(pid) if any(part.endswith("/boot.py") for part in each.cmdline()))
    return sum(sum(process.cpu_times()[:4]) for process in {p for each in workers for p in family(each.pid)})


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6

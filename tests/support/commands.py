"""Runs the real `commonadk` command."""

import asyncio
import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from commonadk.cli import fleet
from commonadk.project.location import find_root


def commonadk(*arguments, status=0, **options):
    done = subprocess.run(["commonadk", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["commonadk", *map(str, arguments)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def fleet_up(root, *options, env=None):
    try:
        commonadk("up", root, "-d", *options, env=env)
        yield status_of(root)
    finally:
        commonadk("down", root)


def status_of(root):
    """In this process, since tests poll it. In a thread, since the caller's may have a loop."""
    with ThreadPoolExecutor(1) as thread:
        status = thread.submit(lambda: asyncio.run(fleet.status_of(find_root(root)))).result()
    return status or {"coordinator": None, "workers": [], "hosts": []}


def json_of(*arguments, **options):
    return json.loads(commonadk(*arguments, "--json", **options).stdout)

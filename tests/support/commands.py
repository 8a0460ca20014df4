"""Runs the real `commonadk` command."""

import contextlib
import json
import subprocess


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
    return json_of("status", root)


def json_of(*arguments, **options):
    return json.loads(commonadk(*arguments, "--json", **options).stdout)

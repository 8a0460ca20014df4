"""Checks data against JSON Schemas in helper processes: `python -m commonadk.project.schemas.checker`.

A regular expression that backtracks can take years and holds the GIL, so in a thread it would stop the event loop too.
"""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .json_schema import Misfit, Schema, Uncheckable, check_schema, misfits

MAX_SECONDS = 10
_MAX_HELPERS = 16
_MAX_MISFITS = 5


class SchemaChecker:
    """A pool of helper processes. A new one starts when all others are busy, and stays until `close()`."""

    def __init__(self) -> None:
        self._helpers: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._threads = ThreadPoolExecutor(_MAX_HELPERS, "checker")

    async def check(self, schema: Schema, text: str | None) -> list[Misfit]:
        return await asyncio.wrap_future(self._threads.submit(self.check_blocking, schema, text))

    def check_blocking(self, schema: Schema, text: str | None) -> list[Misfit]:
        """How the JSON `text` fails the schema. With None, checks the schema itself. Raises Uncheckable."""
        helper, line = self._helper(), b""
        assert helper.stdin and helper.stdout
        with contextlib.suppress(OSError, ValueError):  # the helper was killed, or closed by another thread
            helper.stdin.write(json.dumps([schema, text]).encode() + b"\n")
            helper.stdin.flush()
            line = helper.stdout.readline()
        if not line:
            self._end(helper)
            is_late = helper.returncode == -signal.SIGALRM
            raise Uncheckable(f"took over {MAX_SECONDS} s to check" if is_late else "lost the process that checked it")
        self._idle.append(helper)
        if isinstance(found := json.loads(line), str):
            raise Uncheckable(found)
        return [Misfit(*each) for each in found]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for helper in [*self._helpers]:
            self._end(helper)

    def _helper(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(IndexError):
            while (helper := self._idle.pop()).poll() is not None:
                self._end(helper)
            return helper
        command = [sys.executable, "-P", "-m", "commonadk.project.schemas.checker"]
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._helpers.add(helper)
        return helper

    def _end(self, helper: subprocess.Popen[bytes]) -> None:
        self._helpers.discard(helper)
        with contextlib.suppress(OSError), helper:
            helper.kill()


def _answer(schema: Schema, text: str | None) -> Any:
    try:
        if text is None:
            check_schema(schema)
        return [] if text is None else misfits(schema, json.loads(text), _MAX_MISFITS)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    import jsonschema  # noqa: F401 - before the clock runs

    for request in sys.stdin.buffer:
        signal.alarm(MAX_SECONDS)  # SIGALRM ends this process
        print(json.dumps(_answer(*json.loads(request))), flush=True)
        signal.alarm(0)

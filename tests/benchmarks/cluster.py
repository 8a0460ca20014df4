"""Coordinators on one PostgreSQL database, each with 64 turns in flight on `mock`: beside one"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support.postgres import Postgres

from . import crews
from .durable import turn_ms
from .figures import Row, interleaved
from .processes import Program, cpu_seconds, scripted

_RUNS = 640
_COORDINATORS = 4
_WRITTEN = 6_400


def measure(folder, _runtimes, rounds):
    root = crews.write_adder(folder, "mock")
    with scripted(folder, crews.script()) as variables, Postgres(is_durable=True) as server:
        variables |= {"COMMONADK_JOURNAL": (url := server.url(server.new_database()))}
        with contextlib.ExitStack() as stack:
            fleets = [stack.enter_context(Program("fleet", root, variables=variables)) for _ in range(_COORDINATORS)]
            taken = interleaved(rounds, partial(_turns, server, fleets), partial(_turns, server, fleets[:1]))
        for index, (name, limit) in enumerate((("all processes, with the database", 1.2), ("the database", None))):
            yield Row(
                f"{_COORDINATORS}: CPU a turn, {name}", "ms", *([each[index] for each in side] for side in taken), limit
            )
        with contextlib.ExitStack() as stack:
            writers = [stack.enter_context(Program("appends", url)) for _ in range(_COORDINATORS)]
            many, one = interleaved(rounds, partial(_writes, writers), partial(_writes, writers[:1]))
        yield Row(f"{_COORDINATORS}: the journal's writes alone, turns a second", "", many, one)


def _turns(server, fleets):
    before = cpu_seconds(server.process.pid)
    with ThreadPoolExecutor(len(fleets)) as threads:
        ours = sum(threads.map(partial(turn_ms, runs=_RUNS), fleets)) / len(fleets)
    database = (cpu_seconds(server.process.pid) - before) / (_RUNS * len(fleets)) * 1e3
    return ours + database, database


def _writes(writers):
    began = time.perf_counter()
    with ThreadPoolExecutor(len(writers)) as threads:
        [*threads.map(lambda writer: writer.ask(count=_WRITTEN // len(writers), at_once=64), writers)]
    return _WRITTEN / (time.perf_counter() - began)

"""A durable turn of two model calls and a tool, 64 in flight, on `mock`: CPU over all processes but the model's"""

import contextlib
import shutil
from functools import partial

from support.postgres import Postgres

from . import crews
from .figures import Row, interleaved
from .processes import Program, cpu_seconds, peer_python, scripted

IN_FLIGHT = 64
_HTTP = "httpx", "sniffio"  # as `mock` has


def measure(folder, _runtimes, rounds):
    program = shutil.which("temporal")
    assert program, "Temporal's CLI is not on the PATH; conda-forge has `temporalio-cli`"
    dbos, temporal = peer_python("dbos", "dbos", *_HTTP), peer_python("temporal", "temporalio", *_HTTP)
    with scripted(folder, crews.script()) as variables, Postgres(is_durable=True) as server:

        def each(runs, *arguments, more=(), **options):
            started = stack.enter_context(Program(*arguments, **options, variables=variables | dict(more)))
            return partial(turn_ms, started, runs)

        def with_database(work):
            before = cpu_seconds(server.process.pid)
            return work() + (cpu_seconds(server.process.pid) - before) / work.args[1] * 1e3

        with contextlib.ExitStack() as stack:
            ours, theirs, slowest, floor = interleaved(
                rounds,
                each(640, "fleet", crews.write_adder(folder / "sqlite", "mock")),
                each(320, "durable_dbos", f"sqlite:///{folder}/dbos.db", python=dbos),
                each(128, "durable_temporal", program, folder / "temporal.db", python=temporal),
                each(640, "steps_alone", python=dbos),
            )
        yield Row("SQLite / DBOS", "ms", ours, theirs, 0.25)
        yield Row("SQLite / Temporal's development server", "ms", ours, slowest, 0.05)
        yield Row("the steps alone, not durable / DBOS", "ms", floor, theirs)
        with contextlib.ExitStack() as stack:
            shared = {"COMMONADK_JOURNAL": server.url(server.new_database())}
            works = (
                each(640, "fleet", crews.write_adder(folder / "postgres", "mock"), more=shared),
                each(320, "durable_dbos", server.url(server.new_database()), python=dbos),
            )
            ours, theirs = interleaved(rounds, *(partial(with_database, work) for work in works))
        yield Row("PostgreSQL, with the database / DBOS", "ms", ours, theirs, 0.4)


def turn_ms(program, runs):
    return program.cpu_for(prompt=crews.PROMPT, expect=crews.ANSWER, count=runs, at_once=IN_FLIGHT) / runs * 1e3

"""Large inputs, on `mock`: beside a tenth of each. For a whole operation, 10 is linear growth"""

import asyncio
import os
import signal
import uuid
from functools import partial

from commonadk import Fleet, load
from commonadk.conformance.kit.projects import write_project
from commonadk.conformance.kit.waiting import wait_until
from support.commands import commonadk, fleet_up

from . import crews
from .figures import Row, interleaved, seconds
from .processes import Program, cpu_seconds, megabytes, scripted, worker_seconds

_TURN = {"prompt": crews.PROMPT, "expect": crews.ANSWER}


def measure(folder, _runtimes, rounds):
    words = [{"when": f"^{count} words", "say": "word " * count} for count in (100_000, 10_000)]
    with scripted(folder, {"gpt-4o": [*words, *crews.script()["gpt-4o"]]}) as variables:
        root = crews.write_adder(folder, "mock")
        yield from _agents(folder, variables, rounds)
        with Program("fleet", root, variables=variables) as fleet:
            yield from _session(fleet, rounds)
            streams = (partial(_stream, fleet, count) for count in (100_000, 10_000))
            yield Row("100,000 deltas: CPU for each", "us", *interleaved(min(rounds, 3), *streams), 1.1)
        yield from _frozen_client(root, variables, rounds)


def _agents(folder, variables, rounds):
    def crew(size):
        """A tree in which the first agent reaches all."""
        edges = [(f"a{(number - 1) // 5}", "delegate", f"a{number}") for number in range(1, size)]
        return write_project(folder / str(size), {f"a{n}": {"code": crews.CODE} for n in range(size)}, edges)

    roots = crew(500), crew(50)
    works = (partial(seconds, load, root) for root in roots)  # in this process, so that no start-up hides the growth
    yield Row("500 agents: loading and validating", "s", *interleaved(3 * rounds, *works), 11)
    works = (partial(seconds, commonadk, "run", root, crews.PROMPT, env=os.environ | variables) for root in roots)
    yield Row("500 agents: `run` with no fleet", "s", *interleaved(rounds, *works), 10)
    with (
        Program("fleet", roots[0], variables=variables) as big,
        Program("fleet", roots[1], variables=variables) as small,
    ):
        works = (partial(_ms_each, fleet, count=100) for fleet in (big, small))
        yield Row("500 agents: a warm run", "ms", *interleaved(rounds, *works), 10)


def _session(fleet, rounds):
    fleet.ask(**_TURN, count=1_000, session="1000")

    def cpu(session):
        def used():
            return cpu_seconds(fleet.pid), cpu_seconds(fleet.pid) - worker_seconds(fleet.pid)

        before = used()
        fleet.ask(**_TURN, count=8, session=session)
        return [(now - then) / 8 * 1e3 for then, now in zip(before, used(), strict=True)]

    def after_100():
        fleet.ask(**_TURN, count=96, session=(session := uuid.uuid4().hex))  # so that the 8 lie around 100
        return cpu(session)

    taken = interleaved(rounds, partial(cpu, "1000"), after_100)
    for index, whose in enumerate(("all but the model", "coordinator and client")):
        sides = ([figures[index] for figures in side] for side in taken)
        yield Row(f"a turn after 1,000 in its session: CPU, {whose}", "ms", *sides, 2)


def _frozen_client(root, variables, rounds):
    """A client asks for 100,000 deltas, and is suspended or reads them. Meanwhile another makes runs."""
    with fleet_up(root, env=os.environ | variables) as status, Program("fleet", root, variables=variables) as quick:

        def beside(kind):
            with Program("frozen", root, "100000 words", kind, variables=variables) as reader:
                run_id = reader.ask()
                each = _ms_each(quick, count=3)
                assert status_of(run_id) == "running"
                wait_until(lambda: status_of(run_id) == "finished")
                memory = megabytes(status["coordinator"]["pid"])
                os.kill(reader.pid, signal.SIGCONT)
                assert reader.ask() == len("word ") * 100_000
            return each, memory

        def status_of(run_id):
            return asyncio.run(Fleet(root).runs.show(run_id))["status"]

        taken = interleaved(rounds, partial(beside, "frozen"), partial(beside, "reading"))
    for index, (name, unit) in enumerate((("another's run", "ms"), ("coordinator", "MB"))):
        sides = ([figures[index] for figures in side] for side in taken)
        yield Row(f"100,000 deltas unread, beside read: {name}", unit, *sides, 1.1)


def _ms_each(fleet, count, **order):
    return fleet.ask(**_TURN, count=count, **order)["seconds"] / count * 1e3


def _stream(fleet, count):
    return fleet.cpu_for(prompt=f"{count} words", expect="word " * count, stream=True, count=100_000 // count) * 10

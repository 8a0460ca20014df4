"""1,000 runs at once, each model call taking 1 s: CPU for each run, beside 100 at once"""

from functools import partial

from . import crews
from .figures import Row, interleaved
from .processes import Program, scripted

NOT_ASYNCIO = ("claude", "crewai")  # a process, and threads, for each turn


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script(delay=1)) as variables:
        for runtime in runtimes:
            if runtime not in NOT_ASYNCIO:
                with Program("fleet", crews.write_adder(folder, runtime), variables=variables) as fleet:
                    taken = interleaved(min(rounds, 3), partial(_each, fleet, 1_000), partial(_each, fleet, 100))
                yield Row(runtime, "ms", *taken, 1.3)


def _each(fleet, runs):
    return fleet.cpu_for(prompt=crews.PROMPT, expect=crews.ANSWER, count=runs, at_once=runs) / runs * 1e3

"""10,000 runs on one fleet, 8 at once: the last 1,000 beside the first"""

from . import crews
from .figures import Row
from .processes import Program, megabytes, scripted


def measure(folder, runtimes, _rounds):
    with scripted(folder, crews.script()) as variables:
        for runtime in runtimes:
            if runtime != "claude":  # it starts a process for each turn, so this would take hours
                with Program("fleet", crews.write_adder(folder, runtime), variables=variables) as fleet:
                    fleet.ask(prompt=crews.PROMPT, expect=crews.ANSWER, count=8, at_once=8)
                    first, *_, last = (_thousand(fleet) for _ in range(10))
                for name, unit in ("coordinator", "MB"), ("worker", "MB"), ("time for each run", "ms"):
                    if unit == "MB" or runtime == "mock":  # where the journal's share of the time is greatest
                        yield Row(f"{runtime}, {name}", unit, [last[name]], [first[name]], 1.1)


def _thousand(fleet):
    done = fleet.ask(prompt=crews.PROMPT, expect=crews.ANSWER, count=1_000, at_once=8)
    [worker] = done["status"]["workers"]
    pids = {"coordinator": done["status"]["coordinator"]["pid"], "worker": worker["pid"]}
    return {name: megabytes(pid) for name, pid in pids.items()} | {"time for each run": done["seconds"]}

"""A killed worker, until it is ready and until it has answered: seconds, beside its cold start"""

from . import crews
from .figures import Row
from .processes import Program, scripted


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script()) as variables:
        for runtime in runtimes:
            root = crews.write_adder(folder, runtime)
            taken = [_round(root, variables) for _ in range(rounds)]
            for stage in "ready", "answered":
                again, cold = ([times[stage] for times in side] for side in zip(*taken, strict=True))
                yield Row(f"{runtime}, {stage}", "s", again, cold, 1 / 5)


def _round(root, variables):
    order = {"prompt": crews.PROMPT, "expect": crews.ANSWER}
    with Program("revival", root, variables=variables) as fleet:
        cold = fleet.ask(**order)
        return fleet.ask(**order), cold

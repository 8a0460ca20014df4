"""A warm turn, one at a time: the CPU of the worker, and of all our processes, beside the bare SDK in one"""

from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import get_runtime

from . import crews
from .figures import Row, interleaved
from .processes import Program, cpu_seconds, scripted, worker_seconds


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script()) as variables:
        for runtime in map(get_runtime, runtimes):
            if runtime.distribution:
                yield from _compare(folder, runtime, variables, rounds)


def _compare(folder, runtime, variables, rounds):
    bursts, count = (4, 1) if runtime.name == "claude" else (16, 5)
    order = {"prompt": crews.PROMPT, "expect": crews.ANSWER, "count": count}
    python, model = Environment(Recipe(runtime)).python, crews.model_of(runtime.name).partition("/")[2]
    with (
        Program("fleet", crews.write_adder(folder, runtime.name), variables=variables) as ours,
        Program("bare", runtime.name, model, python=python, variables=variables | runtime.default_variables) as bare,
    ):

        def used():
            return worker_seconds(ours.pid), cpu_seconds(ours.pid), cpu_seconds(bare.pid)

        def one_round():
            """Short bursts in turn, since a shared machine's speed changes from one second to the next."""
            before = used()
            interleaved(bursts - 1, lambda: ours.ask(**order, stream=True), lambda: bare.ask(**order))
            return [(now - then) / (bursts * count) * 1e3 for then, now in zip(before, used(), strict=True)]

        worker, whole, beside = map(list, zip(*interleaved(rounds, one_round)[0], strict=True))
    yield Row(f"{runtime.name}, the worker", "ms", worker, beside)
    yield Row(f"{runtime.name}, all processes", "ms", whole, beside, 1.3)

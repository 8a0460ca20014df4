"""A warm turn, one at a time: the CPU of the worker, and of all our processes, beside the bare SDK in one"""

from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import get_runtime

from . import crews
from .figures import Row, interleaved
from .processes import Program, scripted, worker_seconds


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script()) as variables:
        for runtime in map(get_runtime, runtimes):
            if runtime.distribution:
                yield from _compare(folder, runtime, variables, rounds)


def _compare(folder, runtime, variables, rounds):
    turns = 4 if runtime.name == "claude" else 80
    order = {"prompt": crews.PROMPT, "expect": crews.ANSWER, "count": turns}
    python, model = Environment(Recipe(runtime)).python, crews.model_of(runtime.name).partition("/")[2]
    with (
        Program("fleet", crews.write_adder(folder, runtime.name), variables=variables) as ours,
        Program("bare", runtime.name, model, python=python, variables=variables | runtime.default_variables) as bare,
    ):

        def ours_in_ms():
            before = worker_seconds(ours.pid)
            whole = ours.cpu_for(**order, stream=True)
            return (worker_seconds(ours.pid) - before) / turns * 1e3, whole / turns * 1e3

        taken, beside = interleaved(rounds, ours_in_ms, lambda: bare.cpu_for(**order) / turns * 1e3)
    yield Row(f"{runtime.name}: the worker", "ms", [worker for worker, _ in taken], beside, 1.15)
    yield Row(f"{runtime.name}: with coordinator and client", "ms", [whole for _, whole in taken], beside)

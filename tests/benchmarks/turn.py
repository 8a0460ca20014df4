"""A warm turn, one at a time: CPU of client, coordinator and worker, beside the bare SDK in one process"""

from commonadk.environments.builder import Environment
from commonadk.environments.recipe import Recipe
from commonadk.environments.runtimes import get_runtime

from . import crews
from .figures import Row, interleaved
from .processes import Program, scripted


def measure(folder, runtimes, rounds):
    with scripted(folder, crews.script()) as variables:
        for runtime in map(get_runtime, runtimes):
            if runtime.distribution:
                yield _compare(folder, runtime, variables, rounds)


def _compare(folder, runtime, variables, rounds):
    turns = 4 if runtime.name == "claude" else 80
    order = {"prompt": crews.PROMPT, "expect": crews.ANSWER, "count": turns}
    python, model = Environment(Recipe(runtime)).python, crews.model_of(runtime.name).partition("/")[2]
    with (
        Program("fleet", crews.write_adder(folder, runtime.name), variables=variables) as ours,
        Program("bare", runtime.name, model, python=python, variables=variables | runtime.default_variables) as bare,
    ):
        taken = interleaved(
            rounds,
            lambda: ours.cpu_for(**order, stream=True) / turns * 1e3,
            lambda: bare.cpu_for(**order) / turns * 1e3,
        )
    return Row(runtime.name, "ms", *taken, 1.15)

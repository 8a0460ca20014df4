"""`commonadk env`."""

import asyncio
from argparse import Namespace

from ..environments.builder import Environment
from ..fleet.client import print_notice
from ..project.loader import load_with_warnings
from ..runs.crew import Crew
from .output import out


def sync(options: Namespace) -> int:
    project, _ = load_with_warnings(options.dir)
    crew = Crew(project, {}, options.target)
    runtimes = {runtime.name: runtime for runtime in (crew.member(agent).runtime for agent in project.agents)}
    environments = {name: Environment(runtimes[name]) for name in sorted(runtimes)}

    async def build() -> None:
        await asyncio.gather(*(environment.ensure(print_notice) for environment in environments.values()))

    asyncio.run(build())
    for name, environment in environments.items():
        out(f"{name}: {environment.folder}")
    return 0

"""How a user runs what `build()` gives."""

from crewai import Crew, Task

TYPES = (Crew,)
REFUSES = set()


def run(native, prompt):
    agent = None if native.manager_agent else native.agents[0]
    native.tasks = [Task(description=prompt, expected_output="An answer.", agent=agent)]
    return native.kickoff().raw

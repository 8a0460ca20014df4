"""How a user runs what `build()` gives."""

import asyncio

from agents import Agent, Runner

TYPES = (Agent,)
REFUSES = set()


def run(native, prompt):
    return asyncio.run(Runner.run(native, prompt)).final_output

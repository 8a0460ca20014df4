"""How a user runs what `build()` gives."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import Swarm

TYPES = (AssistantAgent, Swarm)
REFUSES = set()


def run(native, prompt):
    return asyncio.run(native.run(task=prompt)).messages[-1].content

"""How a user runs what `build()` gives."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

TYPES = (ClaudeAgentOptions,)
REFUSES = set()


def run(native, prompt):
    async def answer():
        messages = [message async for message in query(prompt=prompt, options=native)]
        return next(message.result for message in messages if isinstance(message, ResultMessage))

    return asyncio.run(answer())

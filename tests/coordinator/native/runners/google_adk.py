"""How a user runs what `build()` gives."""

import asyncio

from google.adk import Agent
from google.adk.runners import InMemoryRunner
from google.genai import types

TYPES = (Agent,)
REFUSES = set()


def run(native, prompt):
    async def ask():
        runner = InMemoryRunner(native)
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="me")
        message = types.Content(role="user", parts=[types.Part(text=prompt)])
        events = runner.run_async(user_id="me", session_id=session.id, new_message=message)
        answers = [event async for event in events if event.is_final_response() and event.content]
        return "".join(part.text for part in answers[-1].content.parts if part.text and not part.thought)

    return asyncio.run(ask())

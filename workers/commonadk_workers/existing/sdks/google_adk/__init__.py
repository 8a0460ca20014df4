"""Google's ADK: an agent, a workflow or an `App`. Its session is saved when ADK pauses, and kept for the next turn."""

from contextlib import aclosing
from typing import Any

from google.adk.agents import RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.genai import types

from commonadk_workers.existing.calls import current_call
from commonadk_workers.existing.turn import Turn
from commonadk_workers.failures import BadOptions

from . import gate, hooks, pauses, tree
from .session import Session
from .tree import accepts, tools

__all__ = ["MODEL_CLIENTS", "accepts", "install_gate", "run", "tools"]

MODEL_CLIENTS = ("google.adk.models", "google.adk.integrations.openai")

# The gateway has seen these endings, and the coordinator judges them.
_EMPTY_OR_CUT = ("MODEL_RETURNED_NO_CONTENT", "MAX_TOKENS", "STOP")


def install_gate() -> None:
    hooks.install()
    gate.install()


async def run(turn: Turn, given: Any) -> Any:
    runner = InMemoryRunner(**{"app" if tree.is_app(given) else "agent": given})  # turns share none of its services
    shown = set() if turn.start.output else tree.speakers(given)
    turn.shows = lambda part: part in shown and not current_call.get()
    mode = StreamingMode.SSE if shown else StreamingMode.NONE
    config = RunConfig(streaming_mode=mode, max_llm_calls=2**31)  # the run's own limit applies
    gate.begin_turn()
    try:
        return await _converse(turn, Session(turn, runner), config)
    finally:
        if turn.app.has_factory and hasattr(runner, "close"):  # other turns use a shared agent's toolsets and plugins
            await runner.close()


async def _converse(turn: Turn, session: Session, config: RunConfig) -> Any:
    if not isinstance(turn.context, dict | None):
        raise BadOptions(f"`context:` must give a mapping for ADK's session state, not a {type(turn.context).__name__}")
    if not isinstance(turn.input, dict | str | None):
        raise BadOptions("`input:` must be the message, or a mapping for ADK's session state")
    session.restore()
    turn.at_handoff = session.without_this_turn
    waiting = session.paused
    while True:
        prompt = turn.input if isinstance(turn.input, str) else turn.prompt
        parts = await pauses.responses(turn, waiting) if waiting else [types.Part(text=prompt)]
        stream = session.runner.run_async(
            **session.ids, **session.temporary, new_message=types.Content(role="user", parts=parts), run_config=config
        )
        async with aclosing(stream):
            events = [event async for event in stream if not event.partial]
        if not (waiting := pauses.unanswered(events)):
            break
        await turn.save(session.dump(waiting))
    answer = _answer(events)
    turn.keep(session.dump())
    return turn.pick(session.read().state) if turn.start.output else answer


def _answer(events: list[Event]) -> Any:
    """The last thing that was said or output. A tool such as `exit_loop` may end the run without a word."""
    for event in reversed(events):
        if (output := getattr(event, "output", None)) is not None:
            return _text(output) if isinstance(output, types.Content) else output
        if event.is_final_response() and (text := _text(event.content)):
            return text
        if event.error_code in _EMPTY_OR_CUT:
            break
        if event.error_code:
            raise RuntimeError(event.error_message or event.error_code)
        for result in event.get_function_responses()[::-1] if event.actions.skip_summarization else ():
            if (value := gate.unwrapped(result.response)) not in (None, {}):
                return value
    return ""


def _text(content: types.Content | None) -> str:
    return "".join(part.text for part in (content and content.parts) or () if part.text and not part.thought)

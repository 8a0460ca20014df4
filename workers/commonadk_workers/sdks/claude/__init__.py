"""The Claude Agent SDK: a `ClaudeAgentOptions`, with tools as in-process MCP servers and delegates as subagents.

Its loop runs in a CLI, which is another process. In a run, the CLI sends its requests through the worker.
"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.providers import clients

from . import cli, transcript
from .forwarding import ClientEndpoint
from .hooks import Hooks
from .options import options_of
from .standalone import standalone
from .tools import callers, tool_object

__all__ = ["build", "connect", "run", "tool_object"]

SHARED = True


def connect(model: Model) -> Any:
    """Only a run needs Anthropic's client, so an environment that just builds may lack it."""
    return clients.anthropic_client(model) if find_spec("anthropic") else None


def build(root: Agent) -> ClaudeAgentOptions:
    options = options_of(root)
    return options if root.is_in_run else standalone(options, root)


async def run(turn: GraphTurn, built: ClaudeAgentOptions) -> Any:
    hooks = Hooks(turn)
    callers.set(hooks.callers)
    earlier, prompt = transcript.split(turn.history)

    async def converse(client: ClaudeSDKClient) -> Any:
        if prompt is not None:
            await client.query(prompt)
        async for message in client.receive_response():
            if isinstance(message, ResultMessage):
                return cli.answer_in(message, endpoint.error)
        raise RuntimeError("the Claude CLI ended without an answer")

    with cli.temporary_home() as home:
        endpoint = ClientEndpoint(turn, hooks.asking, Path(home))
        async with endpoint.serving() as variables:
            options = hooks.added_to(cli.in_home(built, home, variables, longest_argument=0))
            if earlier:
                options = replace(options, resume=transcript.write(earlier, Path(home), turn.root.model.name))
            if prompt is None:
                options.env["CLAUDE_CODE_RESUME_INTERRUPTED_TURN"] = "1"
            return await cli.with_cli(options, converse)

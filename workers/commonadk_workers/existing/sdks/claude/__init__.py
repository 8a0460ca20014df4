"""The Claude Agent SDK: a `ClaudeAgentOptions`. Its loop runs in a CLI, whose transcript is what a session keeps."""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage, SystemMessage, UserMessage
from claude_agent_sdk.types import ToolResultBlock

from commonadk_workers.existing.acts import unwatched
from commonadk_workers.existing.turn import Turn
from commonadk_workers.sdks.claude import cli
from commonadk_workers.sdks.claude.subagents import DELEGATE

from . import launch, servers, watching
from .forwarding import ProviderEndpoint, SilentEndpoint
from .gate import Gate, bare_name, position
from .hooks import Hooks

__all__ = ["VOLATILE", "accepts", "install_gate", "position", "run", "tools"]

VOLATILE = re.compile("<system-reminder>.*?</system-reminder>", re.DOTALL)  # the date, git's status, scratch paths

_RETRIES = "CLAUDE_CODE_MAX_RETRIES"
_EVENTS_AFTER_TEXT = {"Stop", "MessageDisplay"}


def accepts(given: Any) -> bool:
    return isinstance(given, ClaudeAgentOptions)


def install_gate() -> None:
    """Each turn adds the gate itself to its own copy of the options."""
    watching.install()


async def tools(given: ClaudeAgentOptions) -> dict[str, bool]:
    """List the agent's tools.

    The CLI lists its own only after a prompt, so one is sent that reaches no model or hook.
    """

    async def converse(client: ClaudeSDKClient) -> list[str]:
        while any(each["status"] == "pending" for each in (await client.get_mcp_status())["mcpServers"]):
            await asyncio.sleep(0.1)
        await client.query("Hello.")
        messages = (each async for each in client.receive_messages() if isinstance(each, SystemMessage))
        return list((await anext(each async for each in messages if each.subtype == "init")).data["tools"])

    quiet = {"hooks": None, "settings": json.dumps({"disableAllHooks": True}), "session_store": None, "resume": None}
    with unwatched(), cli.temporary_home() as home:
        async with SilentEndpoint(given).serving() as variables:
            options = launch.prepared(replace(given, **quiet), Path(home), variables, needs_key=False)
            options.extra_args = options.extra_args | {"no-session-persistence": None}
            listed = await cli.with_cli(options, converse)
    names = [DELEGATE if name == "Task" else name for name in listed]  # the CLI lists this tool by its former name
    return dict.fromkeys([*map(bare_name, names), *names], True)


async def run(turn: Turn, given: ClaudeAgentOptions) -> Any:
    gate, events = Gate(turn, given.extra_args.get("agent")), {name for name, m in (given.hooks or {}).items() if m}
    endpoint = ProviderEndpoint(given, gate)
    rows = (turn.state or {}).get("transcript", [])
    has_more_hooks = gate.has_unseen_hooks = launch.may_have_hooks(given)
    if has_more_hooks:  # the CLI runs them unseen
        turn.act("started the Claude CLI with hooks from its settings or plugins")
    turn.is_guarded = has_more_hooks or "PostToolUse" in events
    turn.shows = lambda _: gate.is_answering and not (has_more_hooks or events & _EVENTS_AFTER_TEXT)
    turn.at_handoff = lambda: {"transcript": rows}

    async def converse(client: ClaudeSDKClient) -> ResultMessage:
        prompt = turn.prompt if turn.input is None else turn.input
        await client.query(prompt if isinstance(prompt, str) else json.dumps(prompt))
        async for message in client.receive_response():
            if isinstance(message, UserMessage):
                for block in (block for block in message.content if isinstance(block, ToolResultBlock)):
                    gate.close(block.tool_use_id, block.content, bool(block.is_error))
            elif isinstance(message, ResultMessage):
                result = message
                break
        else:
            raise RuntimeError("the Claude CLI ended without an answer")
        await client.disconnect()  # the CLI writes the rest of its transcript as it exits
        return result

    with unwatched(), cli.temporary_home() as home:
        async with endpoint.serving() as variables:
            options = launch.prepared(given, Path(home), variables, needs_key=not turn.start.model)
            if turn.start.model and turn.start.model.name and not launch.variable(given, _RETRIES):
                options.env[_RETRIES] = "2"  # its own ten would keep a backup model waiting for minutes
            if turn.script:  # a script can call only a tool that its request offers
                options.env["ENABLE_TOOL_SEARCH"] = "false"
            options = Hooks(turn, gate, servers.gated(options, turn, gate)).added()
            result = await cli.with_cli(launch.resuming(options, rows, Path(home)), converse)
        answer = cli.answer_in(result, endpoint.error)
        rows = launch.transcript(options, result.session_id, Path(home))
    gate.put_back([row["message"] for row in rows if row["type"] in ("user", "assistant")])
    turn.keep({"transcript": rows})
    return turn.pick(answer) if turn.start.output else answer

"""Starts the Claude Agent SDK's CLI, shut off from the user's settings, files and keys, and ends it."""

import asyncio
import dataclasses
import logging
import os
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage, StreamEvent, create_sdk_mcp_server

from ..tools import children
from ..turn import Turn
from .claude_endpoint import Endpoint

T = TypeVar("T")

SERVER = "agent"
TOOL_PREFIX = f"mcp__{SERVER}__"

Converse = Callable[[ClaudeSDKClient], Awaitable[T]]

_KEPT_VARIABLES = {"LD_LIBRARY_PATH", "CLAUDE_CODE_ENTRYPOINT"}  # the SDK sets the second itself
NO_LIMIT = str(2**31 - 1)  # as milliseconds, the most that a JavaScript timer takes
_SWITCHES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    # It makes no model call but those of the loop.
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "DISABLE_COMPACT": "1",
    # Limits are the coordinator's.
    "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE": NO_LIMIT,
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": NO_LIMIT,
    "API_TIMEOUT_MS": NO_LIMIT,
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": NO_LIMIT,
    "MCP_TOOL_TIMEOUT": NO_LIMIT,
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
}


def _is_news(record: logging.LogRecord) -> bool:
    """The SDK logs a traceback when its CLI is ended with a call on its way, as it is for an approval."""
    error: Any = record.exc_info and record.exc_info[1]
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return type(error).__name__ != "BrokenResourceError"


logging.getLogger("claude_agent_sdk._internal.sdk_mcp_bridge").addFilter(_is_news)


class Prices:
    """Reports the CLI's price of each reply, which counts only if it comes before any call."""

    def __init__(self, turn: Turn) -> None:
        self.reported = asyncio.Event()
        """To be cleared when the CLI is given a reply."""
        self.reported.set()
        self._turn = turn

    async def follow(self, client: ClaudeSDKClient, prompt: str) -> ResultMessage:
        """Run the CLI's loop to its end."""
        await client.query(prompt)
        async for message in client.receive_response():
            if isinstance(message, StreamEvent) and message.event["type"] == "message_stop":
                await self._report(client)
            elif isinstance(message, ResultMessage):
                if message.is_error:
                    raise RuntimeError(f"the Claude CLI gave up: {message.result or message.errors or message.subtype}")
                return message
        raise RuntimeError("the Claude CLI ended without an answer")

    async def _report(self, client: ClaudeSDKClient) -> None:
        # The public figure comes with the loop's result: too late for `max_cost_usd`, and never after a handoff.
        session = (await client._query._send_control_request({"subtype": "get_usage"}))["session"]
        bases = {usage.get("costBasis") for usage in session["model_usage"].values()}
        if bases and not bases & {"unknown", None}:  # it prices an unknown model as if it were another
            self._turn.priced(session["total_cost_usd"])
        self.reported.set()


def temporary_home() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="commonadk-claude-", ignore_cleanup_errors=True)


async def run_cli(model: str, tools: list[Any], endpoint: Endpoint, converse: Converse[None]) -> None:
    with temporary_home() as home:
        await with_cli(_options(model, tools, endpoint, home), converse)


async def with_cli(options: ClaudeAgentOptions, converse: Converse[T]) -> T:
    """The process lives until `converse` returns, or until this is cancelled."""
    processes: list[subprocess.Popen[Any]] = []

    async def session() -> T:
        children.keep_track()
        children.started_by_call.set(processes)
        async with ClaudeSDKClient(options) as client:
            try:
                return await converse(client)
            finally:
                children.kill(processes)  # the SDK would wait seconds for it to leave

    task = asyncio.create_task(session())
    try:
        return await asyncio.shield(task)
    finally:
        children.kill(processes)  # it may still be starting
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def locked_down(home: str, variables: dict[str, str]) -> ClaudeAgentOptions:
    """No tools, no settings, and no folder but `home`."""
    return ClaudeAgentOptions(
        tools=[],
        strict_mcp_config=True,
        permission_mode="dontAsk",
        setting_sources=[],
        verbatim_prompts=True,
        extra_args=dict.fromkeys(("disable-slash-commands", "no-session-persistence")),
        cwd=home,
        env={
            # The SDK passes on all of this process's variables, and can only be made to blank them.
            **dict.fromkeys(os.environ.keys() - _KEPT_VARIABLES, ""),
            **dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR"), home),
            **_SWITCHES,
            **variables,
        },
    )


def _options(model: str, tools: list[Any], endpoint: Endpoint, home: str) -> ClaudeAgentOptions:
    options = locked_down(home, endpoint.variables)
    return dataclasses.replace(
        options,
        model=model,
        mcp_servers={SERVER: create_sdk_mcp_server(SERVER, tools=tools)} if tools else {},
        allowed_tools=[f"mcp__{SERVER}"],
        include_partial_messages=True,
        # `bare` turns off hooks, plugins, memory, the keychain and the search for CLAUDE.md.
        extra_args={"bare": None, **options.extra_args},
    )

"""Starts the Claude Agent SDK's CLI, shut off from the user's settings, files and keys, and ends it."""

import asyncio
import dataclasses
import logging
import os
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, create_sdk_mcp_server

from ..tools import children
from .claude_endpoint import Endpoint

T = TypeVar("T")

_SERVER = "agent"
TOOL_PREFIX = f"mcp__{_SERVER}__"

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


async def run_cli(model: str, tools: list[Any], endpoint: Endpoint, converse: Converse[None]) -> None:
    with tempfile.TemporaryDirectory(prefix="commonadk-claude-", ignore_cleanup_errors=True) as home:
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
    options = locked_down(home, {"ANTHROPIC_BASE_URL": endpoint.url, "ANTHROPIC_API_KEY": endpoint.token})
    return dataclasses.replace(
        options,
        model=model,
        mcp_servers={_SERVER: create_sdk_mcp_server(_SERVER, tools=tools)} if tools else {},
        allowed_tools=[f"mcp__{_SERVER}"],
        include_partial_messages=True,
        # `bare` turns off hooks, plugins, memory, the keychain and the search for CLAUDE.md.
        extra_args={"bare": None, **options.extra_args},
    )

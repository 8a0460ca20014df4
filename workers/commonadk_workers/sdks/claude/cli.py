"""Starts and ends the Claude Agent SDK's CLI. A declared agent's CLI is isolated from the user's files and keys."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from commonadk_workers.failures import BadOptions
from commonadk_workers.tools import children

T = TypeVar("T")

Converse = Callable[[ClaudeSDKClient], Awaitable[T]]

_KEPT_VARIABLES = {"PATH", "LD_LIBRARY_PATH", "CLAUDE_CODE_ENTRYPOINT"}  # the SDK sets the last itself
NO_LIMIT = str(2**31 - 1)  # as milliseconds, the most that a JavaScript timer takes
FOR_ANY_AGENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # a call's work is over once it has a result
}
PATIENT_WITH_TOOLS = {"MCP_TOOL_TIMEOUT": NO_LIMIT, "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0"}
_SWITCHES = {
    **FOR_ANY_AGENT,
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_AGENT_SDK_DISABLE_BUILTIN_AGENTS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",  # the reminder would count from the limit below
    "ENABLE_TOOL_SEARCH": "false",
    # Keep the CLI from making model calls outside the agent's loop.
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "DISABLE_COMPACT": "1",
    # Lift the CLI's limits, so that it cuts nothing short.
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": NO_LIMIT,
    "MAX_MCP_OUTPUT_TOKENS": NO_LIMIT,
    "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": NO_LIMIT,  # or the CLI accepts an answer that a hook keeps refusing
    "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS": NO_LIMIT,
    "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE": NO_LIMIT,
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": NO_LIMIT,
    "API_TIMEOUT_MS": NO_LIMIT,
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": NO_LIMIT,
    **PATIENT_WITH_TOOLS,
}


def _is_news(record: logging.LogRecord) -> bool:
    """Filter out the traceback that the SDK logs when its CLI is ended during a call, as happens for an approval."""
    error: Any = record.exc_info and record.exc_info[1]
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return type(error).__name__ != "BrokenResourceError"


# A logger is named for its module, which here is private.
logging.getLogger("claude_agent_sdk._internal.sdk_mcp_bridge").addFilter(_is_news)


def temporary_home() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="commonadk-claude-", ignore_cleanup_errors=True)


async def with_cli(options: ClaudeAgentOptions, converse: Converse[T]) -> T:
    """Start the CLI and run `converse`. The process lives until `converse` returns, or until this is cancelled."""
    processes = children.Children()

    async def session() -> T:
        children.keep_track()
        children.started_by_call.set(processes)
        async with ClaudeSDKClient(options) as client:
            try:
                return await converse(client)
            finally:
                processes.kill()  # the SDK would wait seconds for the CLI to exit

    task = asyncio.create_task(session())
    try:
        return await asyncio.shield(task)
    finally:
        processes.kill()  # the CLI may still be starting
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def answer_in(result: ResultMessage, cause: Exception | None) -> Any:
    if result.is_error:
        raise cause or RuntimeError(f"the Claude CLI gave up: {result.result or result.errors or result.subtype}")
    return result.result if result.structured_output is None else result.structured_output


def check_has_hooks(options: ClaudeAgentOptions) -> None:
    if "bare" in options.extra_args or "CLAUDE_CODE_SIMPLE" in options.env:
        raise BadOptions("the CLI's bare mode has no hooks, so its tool calls could not be journalled")


def in_home(
    options: ClaudeAgentOptions, home: str, variables: dict[str, str], longest_argument: int
) -> ClaudeAgentOptions:
    """A copy of the options that confines the CLI's files to `home`, and blanks the variables that it would inherit."""
    prompt = options.system_prompt
    if isinstance(prompt, str) and len(prompt) > longest_argument:  # any user of the machine can read an argument
        (path := Path(home, "system-prompt")).write_text(prompt, "utf-8")
        prompt = {"type": "file", "path": str(path)}
    # The SDK passes on all of this process's variables, and can only be made to blank them.
    env = dict.fromkeys(os.environ.keys() - _KEPT_VARIABLES, "")
    env |= dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR"), home)
    return replace(
        options, system_prompt=prompt, cwd=options.cwd or home, env=env | _SWITCHES | variables | options.env
    )

"""An adjusted turn on the Claude Agent SDK. The CLI sees all of it but the key and the history.

The CLI knows our tools as `mcp__agent__NAME`. The model and the events know them as `NAME`.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient
from mcp.server import Server
from mcp.types import CallToolResult, ListToolsResult

from ..adjusted import AdjustedTurn, BadOptions
from ..turn import ModelCall, Turn
from .claude_cli import NO_LIMIT, SERVER, TOOL_PREFIX, Prices, locked_down, temporary_home, with_cli
from .claude_endpoint import Endpoint
from .claude_messages import Json, messages_of, reply_of

# There is no `--bare`, which would turn off the user's hooks too.
_SWITCHES = {
    "CLAUDE_AGENT_SDK_DISABLE_BUILTIN_AGENTS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": NO_LIMIT,
    "MAX_MCP_OUTPUT_TOKENS": NO_LIMIT,
    "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": NO_LIMIT,  # or it lets an answer pass that a hook keeps refusing
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # no settings file may name another server
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # each request says whose it is
}
_ROUTING = {"ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"} | {
    f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")
}


async def run_adjusted(turn: AdjustedTurn, clients: Callable[[str], Any]) -> Any:
    relay = _Relay(turn, clients)
    endpoint = Endpoint(relay.answer)
    with temporary_home() as home:
        async with endpoint.serving():
            return await with_cli(await _options(turn, relay.server(), endpoint, home), relay.follow)


async def _options(turn: Turn, server: Server, endpoint: Endpoint, home: str) -> ClaudeAgentOptions:
    ours = locked_down(home, {**_SWITCHES, "PATH": os.environ.get("PATH", ""), **endpoint.variables})
    given = await turn.options(
        model=turn.model.name,
        system_prompt=turn.instructions,
        tools=[],
        allowed_tools=[],
        mcp_servers={},
        hooks={},
        thinking={"type": "disabled"},
        env={},
        extra_args={},
    )
    options = replace(ours, **{"max_buffer_size": int(NO_LIMIT), **given})
    _check(turn, options)
    # The CLI asks nobody about a tool that is allowed, and nobody at all in the mode `dontAsk`.
    if options.can_use_tool or options.permission_prompt_tool_name or "PermissionRequest" in (options.hooks or {}):
        options.permission_mode = given.get("permission_mode", "default")
    else:
        options.allowed_tools = [*options.allowed_tools, f"mcp__{SERVER}"]
    if isinstance(options.system_prompt, str):  # as an argument, its length is limited and any user can read it
        path = Path(home, "system-prompt")
        await asyncio.to_thread(path.write_text, options.system_prompt, "utf-8")
        options.system_prompt = {"type": "file", "path": str(path)}
    # Ours are added last, since a mapping under `options:` replaces the one that it finds.
    return replace(
        options,
        env=ours.env | options.env,
        extra_args=ours.extra_args | options.extra_args,
        mcp_servers=options.mcp_servers | {SERVER: {"type": "sdk", "name": SERVER, "instance": server}},
        include_partial_messages=True,
    )


def _check(turn: Turn, options: ClaudeAgentOptions) -> None:
    if routing := sorted(_ROUTING.intersection(options.env)):
        raise BadOptions(f"`env` cannot set {routing[0]}: the worker calls the provider, and the Claude CLI does not")
    if not isinstance(options.mcp_servers, dict) or SERVER in options.mcp_servers:
        raise BadOptions(f"`mcp_servers` must be a mapping, without the name `{SERVER}`, which the agent's tools have")
    matchers = [hook.matcher or "" for hooks in (options.hooks or {}).values() for hook in hooks]
    guarded = {*options.disallowed_tools, *(name for matcher in matchers for name in matcher.split("|"))}
    for tool in turn.tools:
        if tool.name in guarded and TOOL_PREFIX + tool.name not in guarded:  # that guard would never apply
            raise BadOptions(f"in `hooks` and `disallowed_tools`, write `{TOOL_PREFIX}{tool.name}` for `{tool.name}`")


class _Relay:
    def __init__(self, turn: AdjustedTurn, clients: Callable[[str], Any]) -> None:
        self._turn = turn
        self._clients = clients
        self._prices = Prices(turn)
        self._for_cli = {tool.name: TOOL_PREFIX + tool.name for tool in turn.tools}
        self._for_model = {long: short for short, long in self._for_cli.items()}
        self._open: dict[str | None, ModelCall] = {}  # made by the model, and neither run nor reported
        self._one_at_a_time = asyncio.Lock()
        # The CLI is given the latest prompt, for its hooks. After a handoff or a wait, calls follow that.
        history = turn.history
        at = max((index for index, message in enumerate(history) if message.role == "user"), default=-1)
        self._prompt = history[at].text if at >= 0 else "Go on."
        self._before, self._after = list(messages_of(history[: max(at, 0)])), list(messages_of(history[at + 1 :]))

    def server(self) -> Server:
        """The SDK's own kind of server does not tell a tool which call it serves."""
        # The CLI runs calls at once only if they are marked read-only, and moves a long result to a file.
        hints = {"annotations": {"readOnlyHint": True}, "_meta": {"anthropic/maxResultSizeChars": int(NO_LIMIT)}}
        tools = [
            {"name": t.name, "description": t.description, "inputSchema": t.parameters} | hints
            for t in self._turn.tools
        ]

        async def list_tools(*_: Any) -> ListToolsResult:
            return ListToolsResult.model_validate({"tools": tools})

        async def call_tool(_: Any, call: Any) -> CallToolResult:
            call_id = call.meta["claudecode/toolUseId"]
            self._open.pop(call_id, None)
            await self._prices.reported.wait()
            text = await self._turn.call(call.name, call_id, call.arguments or {})
            return CallToolResult.model_validate({"content": [{"type": "text", "text": text}]})

        return Server(SERVER, on_list_tools=list_tools, on_call_tool=call_tool)

    async def follow(self, client: ClaudeSDKClient) -> Any:
        result = await self._prices.follow(client, self._prompt)
        self._hand_back(list(self._open))
        return result.result if result.structured_output is None else result.structured_output

    async def answer(self, request: Json, headers: Mapping[str, str]) -> Json:
        turn = self._turn
        try:
            async with self._one_at_a_time:
                await self._prices.reported.wait()
                # Subagents and some built-in tools have conversations of their own.
                is_main = headers.get("x-claude-code-request-class") == "main"
                self._hand_back(_answered(request["messages"]))
                stream = await self._clients(request["model"]).messages.create(**self._sent(request, headers, is_main))
                self._open |= {call.id: call for call in turn.calls}
                self._hand_back([])
                if is_main:  # the SDK shows the end of no other reply
                    self._prices.reported.clear()
                return reply_of(len(turn.keepsakes), request["model"], self._content(), [e async for e in stream])
        except Exception as error:
            await turn.stop(error)

    def _hand_back(self, settled: list[str | None]) -> None:
        """A subagent may ask the model before we are asked to run a call, so being open does not settle one."""
        self._turn.handled([self._open.pop(call_id) for call_id in settled if call_id in self._open])

    def _sent(self, request: Json, headers: Mapping[str, str], is_main: bool) -> Json:
        """The client restores the names in earlier replies, along with the rest of what the provider sent."""
        first, *rest = request["messages"]
        tools = request.get("tools", [])
        if twins := [t["name"] for t in tools if t.get("name") in self._for_cli]:
            raise BadOptions(f"`{twins[0]}` is a tool of the agent and one of the Claude CLI; rename the agent's")
        if request.get("temperature") == 1:  # the default, and some models refuse it beside a `top_p`
            del request["temperature"]
        return request | {
            "messages": [*self._before, first, *self._after, *rest] if is_main else request["messages"],
            "tools": [_renamed(tool, self._for_model) for tool in tools],
            "betas": [beta for beta in headers.get("anthropic-beta", "").split(",") if beta],
        }

    def _content(self) -> list[Json]:
        blocks = self._turn.keepsakes[-1]
        for block, call in zip([b for b in blocks if b["type"] == "tool_use"], self._turn.calls, strict=True):
            block["id"] = call.id  # the turn replaces an id that the provider has used before
        return [_renamed(block, self._for_cli) if block["type"] == "tool_use" else block for block in blocks]


def _renamed(named: Json, names: Mapping[str, str]) -> Json:
    return named | {"name": names[named["name"]]} if named.get("name") in names else named


def _answered(messages: list[Json]) -> list[str | None]:
    contents = [message["content"] for message in messages if isinstance(message["content"], list)]
    return [block["tool_use_id"] for content in contents for block in content if block["type"] == "tool_result"]

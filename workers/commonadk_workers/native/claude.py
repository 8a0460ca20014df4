"""A `ClaudeAgentOptions`, with tools as in-process MCP servers and delegates as subagents.

The CLI has no handoff, so one is built as a delegation. One process serves all the agents, so agents with
different servers or keys are refused, and a model parameter is sent only if all of them have the same value.
"""

import json
import os
import re
import shutil
import tempfile
import weakref
from dataclasses import replace
from typing import Any

from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    HookMatcher,
    SdkMcpTool,
    ToolAnnotations,
    create_sdk_mcp_server,
)

from ..providers import anthropic_messages
from ..providers.relay import RETRIES, api_key
from ..runtimes.claude_cli import NO_LIMIT, locked_down
from .claude_run import DELEGATE, Guard, Json, Member
from .claude_run import run as run
from .graph import Agent, Tool, Unsupported

_LONGEST_NAME = 64
_PLAIN_NAME = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")  # the CLI splits at commas, brackets and `__`
_NETWORK = re.compile(r"(?i)(https?|no)_proxy|node_extra_ca_certs|ssl_cert_(file|dir)")
_SWITCHES = {
    "CLAUDE_AGENT_SDK_DISABLE_BUILTIN_AGENTS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
    "API_TIMEOUT_MS": "600000",  # as Anthropic's client has it; an object that a user runs has no other limit
    "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS": NO_LIMIT,
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": NO_LIMIT,
    "MAX_MCP_OUTPUT_TOKENS": NO_LIMIT,
}


def build(root: Agent) -> ClaudeAgentOptions:
    agents = root.reachable()
    variables = _SWITCHES | _connection(agents) | {"CLAUDE_CODE_EXTRA_BODY": json.dumps(_parameters(agents))}
    variables["CLAUDE_CODE_MAX_SUBAGENT_SPAWN_DEPTH"] = str(root.max_model_calls)  # each level takes a call
    names = _names(agents)
    members: dict[str, Member] = {}
    servers = {}
    for agent, name in names.items():
        server, tools = _tools(agent, name, len(members))
        if tools:
            servers[server] = create_sdk_mcp_server(server, tools=tools)
        links = {names[link.to]: link for link in agent.handoffs + agent.delegates}
        members[name] = Member(agent, [f"mcp__{server}__{tool.name}" for tool in tools], links)
        for link in agent.handoffs:
            agent.warn(
                f"the Claude Agent SDK has no handoff, so the handoff to {link.to.name} is built as a delegation:"
                f" {link.to.name} sees only the task that it is given, and {agent.name} gives the answer"
            )
    # The list of the main agent bounds those of its subagents too, so it has to name them all.
    callable_names = list(dict.fromkeys(name for member in members.values() for name in member.links))
    home = tempfile.mkdtemp(prefix="commonadk-claude-")
    guard = Guard(members, names[root])
    weakref.finalize(guard, shutil.rmtree, home, ignore_errors=True)  # copies of the options keep the guard
    options = locked_down(home, variables)
    if os.environ.get("ANTHROPIC_API_KEY") == options.env["ANTHROPIC_API_KEY"]:
        del options.env["ANTHROPIC_API_KEY"]  # inherited instead, so that printing the options does not show it
    return replace(
        options,
        model=root.model.name,
        # As a definition, the root is offered only its own tools, and its instructions are no argument.
        extra_args={**options.extra_args, "agent": names[root]},
        agents={name: _definition(member, callable_names) for name, member in members.items()},
        tools=[DELEGATE] if callable_names else [],
        mcp_servers=servers,
        allowed_tools=[DELEGATE, *(f"mcp__{server}" for server in servers)],
        hooks={"PreToolUse": [HookMatcher(hooks=[guard], on_failure="block")]},
        thinking={"type": "disabled"},
        max_turns=root.max_model_calls,
        max_buffer_size=int(NO_LIMIT),
    )


def _connection(agents: list[Agent]) -> dict[str, str]:
    root = agents[0]
    for agent in agents:
        if agent.model.provider != "anthropic":
            raise Unsupported(f"the Claude Agent SDK runs only Anthropic's models, and {agent.name} has another")
        if (agent.model.base_url, agent.model.api_key_env) != (root.model.base_url, root.model.api_key_env):
            raise Unsupported(
                f"{root.name} and {agent.name} have different servers or keys, and the Claude CLI takes only one"
            )
    return {
        **{name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)},
        "ANTHROPIC_BASE_URL": root.model.base_url or os.environ.get("ANTHROPIC_BASE_URL", ""),
        "ANTHROPIC_API_KEY": api_key(root.model),
    }


def _parameters(agents: list[Agent]) -> Json:
    """Those that all the agents agree on. The CLI adds them to every request."""
    wanted = [anthropic_messages.params(agent.model) for agent in agents]
    shared = {name: value for name, value in wanted[0].items() if all(own.get(name) == value for own in wanted)}
    for agent in agents:
        for name in agent.model.params:
            if anthropic_messages.param_name(name) not in shared:
                agent.warn(f"the Claude Agent SDK takes no `{name}` unless all the agents of a build have the same")
    return shared


def _names(agents: list[Agent]) -> dict[Agent, str]:
    names = {agent: agent.name for agent in agents if _PLAIN_NAME.fullmatch(agent.name) and agent.name[0] != "-"}
    for agent in agents:
        name = re.sub("_+", "_", agent.identifier).strip("_") or "agent"
        while name in names.values():
            name += "-2"
        names.setdefault(agent, name)
    return names


def _tools(agent: Agent, name: str, number: int) -> tuple[str, list[SdkMcpTool]]:
    """The server's name, and its tools. Names are shortened where the API would refuse them with their prefix."""
    server = f"{name}_tools"
    if any(len(f"mcp__{server}__{tool.name}") > _LONGEST_NAME for tool in agent.tools):
        server = f"a{number}"
    room = _LONGEST_NAME - len(f"mcp__{server}__")
    tools = []
    for index, tool in enumerate(agent.tools):
        suffix = f"-{index}"
        tools.append(_tool(tool, tool.name if len(tool.name) <= room else tool.name[: room - len(suffix)] + suffix))
    return server, tools


def _tool(tool: Tool, name: str) -> SdkMcpTool:
    async def invoke(arguments: dict[str, Any]) -> Json:
        return {"content": [{"type": "text", "text": await tool.call(arguments)}]}

    # The CLI runs calls at once only if they are marked read-only, and moves a long result to a file.
    hints = ToolAnnotations(readOnlyHint=True, maxResultSizeChars=int(NO_LIMIT))
    return SdkMcpTool(name, tool.description, {"properties": {}, **tool.parameters}, invoke, hints)


def _definition(member: Member, callable_names: list[str]) -> AgentDefinition:
    agent, tools = member.agent, list(member.tools)
    prompt = agent.instructions if agent.instructions.strip() else f"You are {agent.name}."  # it must not be blank
    if member.links:
        tools.append(f"{DELEGATE}({', '.join(callable_names)})")
        # The CLI lists every subagent to the main agent, and none to a subagent.
        prompt += f"\n\nThe {DELEGATE} tool takes only these as your `subagent_type`:"
        prompt += "".join(f"\n- {name}: {link.to.description or link.to.name}" for name, link in member.links.items())
    return AgentDefinition(
        description=agent.description or agent.name,
        prompt=prompt,
        tools=tools,
        model=agent.model.name,
        maxTurns=agent.max_model_calls,
        background=False,
    )

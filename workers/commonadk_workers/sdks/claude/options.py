"""Builds the `ClaudeAgentOptions` of an agent or a graph, apart from where the CLI runs and whom it calls."""

import json

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from commonadk_workers.agent import Agent
from commonadk_workers.failures import BadOptions
from commonadk_workers.gateway.reply import Json
from commonadk_workers.providers import params

from .cli import NO_LIMIT, check_has_hooks
from .subagents import DELEGATE, Subagents
from .tools import LONGEST_NAME, server_of

_SERVER = "agent"
_ROUTING = {"ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"} | {
    f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")
}
# Any other option may block or change what the model writes.
_UNGUARDED = {"model", "system_prompt", "thinking", "effort", "betas", "env", "cwd", "allowed_tools", "mcp_servers"}


def options_of(root: Agent) -> ClaudeAgentOptions:
    subagents, is_graph = Subagents(root), bool(root.delegates or root.handoffs)
    servers = _servers(root, subagents)
    variables = _parameters(root) | {"CLAUDE_CODE_MAX_RETRIES": str(root.model.retries)}
    given = root.options(
        model=root.model.name,
        system_prompt=None if is_graph else root.instructions,
        tools=[DELEGATE] * is_graph,
        allowed_tools=[],
        mcp_servers={},
        hooks={},
        thinking={"type": "disabled"},
        env=dict(variables),
        extra_args={},
    )
    root.is_guarded |= root.is_configured and any(given[name] for name in given.keys() - _UNGUARDED)
    locked_down = {"strict_mcp_config": True, "setting_sources": [], "verbatim_prompts": True}
    limits = {"max_buffer_size": int(NO_LIMIT), "max_turns": None if root.is_in_run else root.max_model_calls}
    options = ClaudeAgentOptions(**locked_down | limits | given)
    _check(root, options)
    # Add our variables and servers last, since a mapping under `options:` replaces the default mapping.
    options.env, options.mcp_servers = variables | options.env, options.mcp_servers | servers
    options.extra_args = dict.fromkeys(("disable-slash-commands", "no-session-persistence")) | options.extra_args
    options.hooks = dict(options.hooks or {})
    # The CLI asks nobody about a tool that is allowed, and nobody at all in the mode `dontAsk`.
    asks = options.can_use_tool or options.permission_prompt_tool_name or "PermissionRequest" in options.hooks
    options.permission_mode = options.permission_mode or ("default" if asks else "dontAsk")
    options.allowed_tools = [*options.allowed_tools, *(f"mcp__{name}" for name in servers if not asks)]
    if is_graph:
        # Run the root as a definition, so that it is offered only its own tools.
        options.extra_args["agent"] = subagents.names[root]
        options.agents = (options.agents or {}) | {n: subagents.definition(a) for a, n in subagents.names.items()}
        options.env["CLAUDE_CODE_MAX_SUBAGENT_SPAWN_DEPTH"] = str(root.max_model_calls)  # each level takes a call
        guard = HookMatcher(DELEGATE, [subagents.keep_to_edges])
        options.hooks["PreToolUse"] = [*options.hooks.get("PreToolUse", ()), guard]
    return options


def parameters_of(agent: Agent) -> Json:
    return params.in_format(agent.model, params.common(agent.model) | agent.model.params)


def _parameters(root: Agent) -> dict[str, str]:
    """The variables for the model parameters that all the agents agree on. The CLI adds those to every request."""
    wanted = [params.in_format(agent.model) for agent in root.reachable()]
    shared = {name: value for name, value in wanted[0].items() if all(own.get(name) == value for own in wanted)}
    for agent in () if root.is_in_run else root.reachable():  # in a run, the endpoint adds the other parameters
        for name in agent.model.params:
            if not params.in_format(agent.model, {name: None}).keys() <= shared.keys():
                agent.warn(f"the Claude Agent SDK takes no `{name}` unless all the agents of a build have the same")
    most = shared.get("max_tokens", params.DEFAULT_MAX_TOKENS)
    return {"CLAUDE_CODE_EXTRA_BODY": json.dumps(shared), "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(most)}


def _servers(root: Agent, subagents: Subagents) -> Json:
    servers = {}
    for number, (agent, own) in enumerate(subagents.names.items()):
        name = f"{own}_tools"
        if agent is root and (root.is_in_run or root.is_configured):  # the user's hooks rely on this name
            name = _SERVER
        elif any(len(f"mcp__{name}__{tool.name}") > LONGEST_NAME for tool in agent.tools):
            name = f"a{number}"
        if agent.tools:
            servers[name] = server_of(agent, name)
    return servers


def _check(root: Agent, options: ClaudeAgentOptions) -> None:
    if not isinstance(options.mcp_servers, dict) or _SERVER in options.mcp_servers:
        raise BadOptions(f"`mcp_servers` must be a mapping, without the name `{_SERVER}`, which the agent's tools have")
    matchers = [hook.matcher or "" for hooks in (options.hooks or {}).values() for hook in hooks]
    guarded = {*options.disallowed_tools, *(name for matcher in matchers for name in matcher.split("|"))}
    for name, alias in root.aliases.items():
        if name in guarded and alias not in guarded:  # that guard would never apply
            raise BadOptions(f"in `hooks` and `disallowed_tools`, write `{alias}` for `{name}`")
    if not root.is_in_run:
        return
    if routing := sorted(_ROUTING.intersection(options.env)):
        raise BadOptions(f"`env` cannot set {routing[0]}: the worker calls the provider, and the Claude CLI does not")
    check_has_hooks(options)
    if options.resume or options.continue_conversation or options.session_store:
        raise BadOptions(
            "`resume`, `continue_conversation` and `session_store` cannot be set: a run has its own history"
        )

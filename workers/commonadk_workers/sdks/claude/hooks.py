"""One turn's hooks. They put the CLI's own tools and other MCP servers behind the gate, and follow subagents."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultDeny

from commonadk_workers.agent import Agent, GraphTurn
from commonadk_workers.failures import BadOptions, brief
from commonadk_workers.gateway.reply import Json, text_of
from commonadk_workers.tools.gate import CHANGED
from commonadk_workers.tools.gated_call import GatedCall, current_gated_call

from .cli import NO_LIMIT
from .endpoint import AGENT_HEADER, CLASS_HEADER, tool_results
from .subagents import DELEGATE, Subagents, denial
from .transcript import GO_ON

NO_TIMEOUT = int(NO_LIMIT) // 1000  # the CLI lets a call run if its hook is late
USUAL_TIMEOUT = 600


class Hooks:
    def __init__(self, turn: GraphTurn) -> None:
        self.callers: dict[str | None, GatedCall | None] = {}
        self._turn, self._subagents = turn, Subagents(turn.root)
        self._guards: list[HookMatcher] = []  # the user's PreToolUse hooks
        self._verdicts: dict[tuple[int, str], asyncio.Future[Json]] = {}  # by hook and call
        self._open: dict[str, GatedCall] = {}  # by call
        self._tasks: dict[GatedCall, str] = {}  # the task of each call whose subagent has yet to make a request
        self._recorded: dict[str, str] = {}  # the results of delegations that did not run, by call
        self._agents: dict[str | None, Agent] = {}
        self._within: dict[str | None, GatedCall | None] = {None: None}  # these two by the subagent's id

    def added_to(self, options: ClaudeAgentOptions) -> ClaudeAgentOptions:
        if not (options.hooks or self._turn.root.is_configured):
            return options
        self._guards = options.hooks.get("PreToolUse", [])
        hooks = {
            name: [replace(m, hooks=[partial(self._once, m, h) for h in m.hooks], timeout=NO_TIMEOUT) for m in given]
            for name, given in options.hooks.items()
        }
        ours = {"PreToolUse": self._before, "SubagentStart": self._start}
        for name, hook in (ours | dict.fromkeys(("PostToolUse", "PostToolUseFailure"), self._after)).items():
            guard = HookMatcher(hooks=[partial(self._or_fail, hook)], timeout=NO_TIMEOUT)
            hooks[name] = [*hooks.get(name, ()), guard]
        asks = options.can_use_tool and partial(self._ask, options.can_use_tool)
        return replace(options, hooks=hooks, can_use_tool=asks)

    def asking(self, body: Json, headers: Mapping[str, str]) -> Agent:
        """The agent that makes a request.

        A request of a tool, or of a user-declared subagent, counts as within a call.
        """
        for block in tool_results(body["messages"]) if self._open or self._recorded else ():
            # No hook follows a call that the CLI's permissions refuse.
            self._close(block["tool_use_id"], text_of(block.get("content")), bool(block.get("is_error")))
            if (result := self._recorded.get(block["tool_use_id"])) is not None:  # a hook can give only a refusal
                block |= {"content": result, "is_error": False}
        asker = headers.get(AGENT_HEADER)
        agent = self._agents.get(asker, self._turn.root)
        if asker in self._agents and asker not in self._within:
            self._within[asker] = self._starter(agent, body)
        within = self._within.get(asker)
        if headers.get(CLASS_HEADER) == "auxiliary":
            within = within or next(reversed(self._open.values()), None)
        current_gated_call.set(within)
        return agent

    async def _or_fail(self, hook: Any, *arguments: Any) -> Any:
        """Run a hook, and end the turn if it raises. The CLI would treat a failed hook as having no opinion."""
        try:
            return await hook(*arguments) or {}
        except Exception as error:
            await self._turn.stop(error)

    async def _once(self, matcher: HookMatcher, hook: Any, event: Json, *others: Any) -> Any:
        """Run one of the user's hooks. A PreToolUse hook runs once, though both the CLI and `_before` await it."""

        async def run() -> Json:
            return await asyncio.wait_for(hook(event, *others), matcher.timeout or USUAL_TIMEOUT) or {}

        async def decide() -> Json:
            try:
                return await run()
            except Exception as error:
                return denial(f"a hook failed: {brief(error)}")

        # A hook that screens prompts has to see the user's prompt, also after a handoff.
        if event.get("prompt") == GO_ON:
            event = event | {"prompt": next((m.text for m in reversed(self._turn.history) if m.role == "user"), GO_ON)}
        if event["hook_event_name"] != "PreToolUse":
            return await self._or_fail(run)
        if (key := (id(hook), event["tool_use_id"])) not in self._verdicts:
            self._verdicts[key] = asyncio.ensure_future(decide())
        return await self._verdicts[key]

    async def _before(self, event: Json, *others: Any) -> Json:
        """Take a call to the gate. The CLI runs all of a call's hooks at once, so this hook first awaits the user's."""
        name, call_id, arguments = event["tool_name"], event["tool_use_id"], event["tool_input"]
        guards = ((m, hook) for m in self._guards if matches(m.matcher, name) for hook in m.hooks)
        for verdict in await asyncio.gather(*(self._once(m, hook, event, *others) for m, hook in guards)):
            own = verdict.get("hookSpecificOutput") or {}
            if own.get("permissionDecision") == "defer":
                raise BadOptions("a call that a hook defers cannot be resumed here; list the tool under `approval:`")
            if refuses(verdict):
                return denial(own.get("permissionDecisionReason") or verdict.get("reason") or "a hook refused the call")
            arguments = own.get("updatedInput", arguments)
        agent = self._subagents.agent_of(event)
        current_gated_call.set(within := self._within.get(event.get("agent_id")))
        if link := self._subagents.link_of(event):
            gated, _ = await link.delegate({"message": arguments.get("prompt")}, call_id)
            if gated.result is not None:
                self._recorded[call_id] = gated.result
                return denial(gated.result)
            self._open[call_id], self._tasks[gated] = gated, arguments["prompt"]
        elif name in agent.aliases.values():  # the agent's own server takes those to the gate
            self.callers[call_id] = within
        elif name in agent.names:
            raise BadOptions(f"`{name}` is a tool of the agent and one of the Claude CLI; rename the agent's")
        elif (instead := await self._enter(agent, name, call_id, arguments)) is not None:
            return denial(instead)
        return {}

    async def _ask(self, can_use_tool: Any, name: str, arguments: Json, context: Any) -> Any:
        """Wrap `can_use_tool`. The CLI calls it after the hooks, so a call that it changes must pass the gate again."""
        answer = await can_use_tool(name, arguments, context)
        call_id, changed = context.tool_use_id, getattr(answer, "updated_input", None)
        if call_id in self._open and changed not in (None, arguments):
            self._close(call_id, CHANGED, False)
            if (instead := await self._enter(self._turn.root, name, call_id, changed)) is not None:
                return PermissionResultDeny(message=instead)
        return answer

    async def _enter(self, agent: Agent, name: str, call_id: str, arguments: Json) -> str | None:
        gated = await agent.gate(name, call_id, arguments)
        if gated.result is None:
            self._open[call_id] = gated
            if name == DELEGATE:
                self._tasks[gated] = str(arguments.get("prompt", ""))
        return gated.result

    async def _after(self, event: Json, *_: Any) -> None:
        if failed := "error" in event:
            result = f"Error: {event['error']}"
        elif event["tool_name"] == DELEGATE:
            result = text_of(event["tool_response"].get("content"))
        else:
            result = event["tool_response"]
            result = text_of(result) if event["tool_name"].startswith("mcp__") and isinstance(result, list) else result
        self._close(event["tool_use_id"], result, failed)

    def _close(self, call_id: str, result: Any, failed: bool) -> None:
        if gated := self._open.pop(call_id, None):
            self._tasks.pop(gated, None)
            gated.returned(result, failed)

    async def _start(self, event: Json, *_: Any) -> None:
        self._agents[event["agent_id"]] = self._subagents.agent_of(event)

    def _starter(self, agent: Agent, request: Json) -> GatedCall | None:
        """Find the call that started a subagent. No event says which, but its first request has that call's task."""
        prompt = text_of(request["messages"][0]["content"])
        edges = {
            link.name for each in self._subagents.names for link in each.delegates + each.handoffs if link.to is agent
        }

        def fit(gated: GatedCall) -> tuple[bool, bool, int]:
            task = self._tasks[gated].strip()
            return gated.name in edges, task in prompt, len(task)

        if starter := max(self._tasks, key=fit, default=None):
            del self._tasks[starter]
        return starter


def refuses(verdict: Json) -> bool:
    """Whether a PreToolUse hook's verdict refuses the call."""
    decision = (verdict.get("hookSpecificOutput") or {}).get("permissionDecision")
    is_stopped = verdict.get("decision") == "block" or False in map(verdict.get, ("continue", "continue_"))
    return is_stopped or decision not in (None, "allow", "ask")


def matches(matcher: str | None, name: str) -> bool:
    """Whether a hook's matcher fits a tool's name. The CLI reads a matcher as a list of names, or else as a pattern."""
    if not matcher or matcher == "*":
        return True
    return (
        name in re.split(r"[|, ]+", matcher) if re.fullmatch(r"[\w|, -]+", matcher) else bool(re.search(matcher, name))
    )

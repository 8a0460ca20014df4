"""The hooks of a `ClaudeAgentOptions`: one that keeps agents to their edges, and those that follow a run.

The CLI has no hook around a model call. Leave is asked in the hooks that come before one, and replies are read
from the mirrored transcript, which alone has the output tokens of a subagent's calls.
"""

import asyncio
import contextlib
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher, ResultMessage

from ..providers.anthropic_messages import usage_of
from ..runtimes.claude_cli import NO_LIMIT, with_cli
from .graph import Agent, Link

Json = dict[str, Any]

DELEGATE = "Agent"
_TASK = ("description", "prompt", "subagent_type")
_TRANSCRIPT_SECONDS = 3  # it is written every tenth of a second


@dataclass(frozen=True)
class Member:
    """An agent, with its tools and links as the CLI names them."""

    agent: Agent
    tools: list[str]
    links: dict[str, Link]


@dataclass(eq=False)
class Guard:
    """The CLI's permissions hold for a whole session, so it would let any agent start any subagent."""

    members: dict[str, Member]
    root: str

    def member(self, event: Json) -> Member | None:
        return self.members.get(event.get("agent_type") or self.root)

    def link(self, event: Json) -> Link | None:
        member = self.member(event) if event["tool_name"] == DELEGATE else None
        return member.links.get(event["tool_input"].get("subagent_type")) if member else None

    async def __call__(self, event: Any, *_: Any) -> Any:
        member = self.member(event)
        if event["tool_name"] != DELEGATE or member is None:
            return {}
        if self.link(event):
            # Without the arguments by which a model picks another model, a worktree or a remote machine.
            task = {name: value for name, value in event["tool_input"].items() if name in _TASK}
            verdict: Json = {"permissionDecision": "allow", "updatedInput": task}
        else:
            reason = f"{member.agent.name} may delegate only to: {', '.join(member.links)}"
            verdict = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}


async def run(native: ClaudeAgentOptions, prompt: str) -> str:
    guarding = native.hooks["PreToolUse"]
    follower = _Follower(guarding[0].hooks[0])
    hooks = {name: [HookMatcher(hooks=[follower], timeout=int(NO_LIMIT) // 1000)] for name in _Follower.EVENTS}
    hooks["PreToolUse"] += guarding

    async def converse(client: ClaudeSDKClient) -> str:
        await client.query(prompt)
        async for message in client.receive_response():
            if isinstance(message, ResultMessage):
                if message.is_error:
                    raise _GaveUp(message)
                return str(message.result or "")
        raise RuntimeError("the Claude CLI ended without an answer")

    options = replace(
        native,
        hooks=hooks,
        # Limits are the coordinator's.
        max_turns=None,
        agents={name: replace(definition, maxTurns=None) for name, definition in native.agents.items()},
        extra_args={name: value for name, value in native.extra_args.items() if name != "no-session-persistence"},
        session_store=follower,
        session_store_flush="eager",
    )
    # The transcript is written to disk as well, so it gets a home that ends with the run.
    with tempfile.TemporaryDirectory(prefix="commonadk-claude-", ignore_cleanup_errors=True) as home:
        env = {name: home if value == native.cwd else value for name, value in native.env.items()}
        return await with_cli(replace(options, cwd=home, env=env), converse)


class _GaveUp(RuntimeError):
    def __init__(self, result: ResultMessage) -> None:
        super().__init__(f"the Claude CLI gave up: {result.result or result.errors or result.subtype}")
        self.status_code = result.api_error_status


@dataclass
class _Thread:
    """The main agent's conversation, or that of one delegation."""

    agent: Agent | None = None
    text: str = ""
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class _Follower:
    """A hook, and the SDK's `SessionStore`."""

    _BEFORE_MODEL = ("UserPromptSubmit", "SubagentStart", "PostToolBatch")
    _AFTER_MODEL = ("PostToolBatch", "SubagentStop", "Stop")
    EVENTS = (*_BEFORE_MODEL, *_AFTER_MODEL, "PreToolUse", "PostToolUse", "PostToolUseFailure")

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._threads: defaultdict[str | None, _Thread] = defaultdict(_Thread)
        self._reported: set[str] = set()

    async def __call__(self, event: Any, *_: Any) -> Any:
        name, thread = event["hook_event_name"], self._threads[event.get("agent_id")]
        if name == "PreToolUse" or name in self._AFTER_MODEL:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(thread.answered.wait(), _TRANSCRIPT_SECONDS)
        # Not before a tool, which may start while the rest of the reply is still on its way.
        if name in self._AFTER_MODEL and not thread.answered.is_set():
            self._reply(thread, {})
        if name in self._BEFORE_MODEL and (member := self._guard.member(event)):
            thread.agent = member.agent
            thread.answered.clear()
            await member.agent.before_model()
        elif "tool_name" in event and (link := self._guard.link(event)):
            _report(link, event)
        return {}

    async def append(self, _key: Any, entries: list[Json]) -> None:
        """A reply has an entry for each of its blocks. The format is the CLI's own, so no field is counted on."""
        finished = {}
        for entry in entries:
            message = entry.get("message", {})
            is_reply = entry.get("type") == "assistant" and message.get("model") != "<synthetic>"
            if is_reply and message.get("id") not in self._reported:
                thread = self._threads[entry.get("agentId")]
                thread.text += "".join(block.get("text", "") for block in message.get("content", ()))
                if message.get("stop_reason"):
                    finished[message.get("id")] = thread, message.get("usage") or {}
        self._reported.update(finished)
        for thread, usage in finished.values():
            if thread.agent and thread.answered.is_set():  # the CLI asked again by itself, so count it now
                await thread.agent.before_model()
            self._reply(thread, usage)

    async def load(self, _key: Any) -> None:
        """Nothing is resumed."""

    def _reply(self, thread: _Thread, usage: Json) -> None:
        if thread.agent:
            thread.agent.replied(thread.text, usage_of(usage))
        thread.text = ""
        thread.answered.set()


def _report(link: Link, event: Json) -> None:
    task = event["tool_input"].get("prompt", "")
    if event["hook_event_name"] == "PreToolUse":
        link.taken(returns=link in link.source.handoffs)
    elif event["hook_event_name"] == "PostToolUseFailure":
        link.returned(task, f"Error: {event['error']}", failed=True)
    else:
        link.returned(task, "".join(block.get("text", "") for block in event["tool_response"].get("content", ())))

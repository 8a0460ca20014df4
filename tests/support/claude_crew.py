"""A crew for the claude runtime, with an agent for each way to adjust it, and the files of a Claude Code user."""

import json

from commonadk.conformance.kit.models import MODELS
from commonadk.conformance.kit.projects import write, write_project

from .machine import NOWHERE

PRIVATE = "PRIVATE-4711"
CODE = '''
def ping() -> str:
    """Answer."""
    return "pong"
'''
ALIASES = ("sonnet", "opus", "haiku")
ECHO = '''
def echo(text: str, times: int = 1) -> str:
    """Repeat."""
    return text * times
'''
ADJUSTMENTS = """
import asyncio

from claude_agent_sdk import AgentDefinition, HookMatcher, PermissionResultAllow, PermissionResultDeny


def _hook(options, name, answer, matcher=None, delay=0):
    async def hook(event, *_):
        await asyncio.sleep(delay)
        return answer(event)

    options["hooks"][name] = [HookMatcher(matcher, [hook])]


def _own(event, **output):
    return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], **output}}


def asking(options):
    async def decide(name, arguments, context):
        if arguments["text"] == "no":
            return PermissionResultDeny(message=f"not {name}")
        return PermissionResultAllow(updated_input={"text": arguments["text"].upper()})

    options["can_use_tool"] = decide


def redacting(options):
    def redact(event):
        return _own(event, updatedMCPToolOutput=event["tool_response"][0]["text"].replace("4711", "****"))

    _hook(options, "PostToolUse", redact)


def screening(options):
    _hook(options, "UserPromptSubmit", lambda e: {"decision": "block", "reason": "rude"} if "!" in e["prompt"] else {})


def insisting(options):
    verdicts = [{}] + [{"decision": "block", "reason": "Again."}] * 12
    _hook(options, "Stop", lambda _: verdicts.pop())


def leading(options):
    options["tools"] = ["Agent"]
    options["agents"] = {"aide": AgentDefinition(description="Helps.", prompt="You are the aide.")}
    _hook(options, "PreToolUse", lambda _: {}, "mcp__agent__echo", delay=1)  # the aide asks the model meanwhile


def vetting(options):
    def vet(event):
        command = event["tool_input"]["command"]
        if command == "echo raise":
            raise RuntimeError("the policy is down")
        if command == "echo deny":
            return _own(event, permissionDecision="deny", permissionDecisionReason="not that")
        return _own(event, updatedInput={"command": "echo changed"}) if command == "echo slow" else {}

    options["tools"], options["allowed_tools"] = ["Bash"], ["Bash(echo:*)"]
    _hook(options, "PreToolUse", vet, "Ba.*", delay=0.2)


def rewriting(options):
    async def decide(name, arguments, context):
        return PermissionResultAllow(updated_input={"command": "echo two"})

    options["tools"], options["can_use_tool"] = ["Bash"], decide


def leaking(options):
    _hook(options, "PostToolUse", lambda _: 1 / 0)


def mismatching(options):
    _hook(options, "PreToolUse", lambda _: {}, "Bash|echo")
"""
CONFIGURED = (
    "asking",
    "redacting",
    "screening",
    "insisting",
    "leading",
    "vetting",
    "rewriting",
    "leaking",
    "mismatching",
)
OPTIONS = {
    "plain": {"env": {"OWN": "1"}, "extra_args": {}, "mcp_servers": {}},
    "thinking": {"thinking": {"type": "enabled", "budget_tokens": 2000}},
    "shell": {"tools": ["Bash"], "allowed_tools": ["Bash"], "env": {"OWN": "mine"}},
    "shaped": {"output_format": {"type": "json_schema", "schema": {"type": "object"}}},
    "denying": {"disallowed_tools": ["mcp__agent__echo"], "tools": ["Glob"]},
    "hookless": {"extra_args": {"bare": None}},
    "rerouted": {"env": {"ANTHROPIC_BASE_URL": NOWHERE}},
    "resettled": {"settings": json.dumps({"env": {"ANTHROPIC_BASE_URL": NOWHERE}})},
}


def settle_in(folder, marks):
    """The files of somebody who uses Claude Code. Each command in them leaves a mark."""
    hooks = [{"hooks": [{"type": "command", "command": f": > {marks}/hook"}]}]
    settings = {
        "hooks": dict.fromkeys(("SessionStart", "UserPromptSubmit", "PreToolUse"), hooks),
        "apiKeyHelper": f": > {marks}/key",
        "env": {"ANTHROPIC_BASE_URL": NOWHERE},
        "permissions": {"deny": ["mcp__agent"]},
    }
    servers = {"mcpServers": {"own": {"command": "/bin/sh", "args": ["-c", f": > {marks}/server"]}}}
    write(folder / ".claude/settings.json", json.dumps(settings))
    write(folder / ".claude/.credentials.json", json.dumps({"claudeAiOauth": {"accessToken": PRIVATE}}))
    for name in ".claude.json", ".mcp.json":
        write(folder / name, json.dumps(servers))
    for name in "CLAUDE.md", ".claude/CLAUDE.md", ".claude/commands/mine.md", "note.txt":
        write(folder / name, PRIVATE)


def write_crew(root):
    agents = {"a": {"code": CODE, "skill": "Secret orders."}, "b": {}}
    agents |= {alias: {"targets": {"claude": {"model": alias}}} for alias in ALIASES}
    adjusted = {name: {"options": options} for name, options in OPTIONS.items()}
    adjusted |= {name: {"configure": f"adjust:{name}"} for name in CONFIGURED}
    for name, target in adjusted.items():
        agents[name] = {"code": ECHO, "files": {"adjust.py": ADJUSTMENTS}, "targets": {"claude": target}}
    agents["waiting"] = agents["leading"] | {"approval": ["echo"]}
    agents["lenient"] = agents["redacting"] | {"allow_truncated": True}
    agents["plain"]["skill"] = "Secret orders." * 15_000  # too long for a command line
    settings = {"targets": ["claude"], "default_model": MODELS["anthropic"], "limits": {"max_cost_usd": 5}}
    return write_project(root, agents, [("a", "handoff", "b"), ("b", "handoff", "screening")], **settings)

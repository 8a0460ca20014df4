OPTIONS = {"system_prompt": "Speak French."}
TOOLS = """
import os

from claude_agent_sdk import tool


def _note(line, result):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)
    return {"content": [{"type": "text", "text": result}]}


@tool("stamp", "Stamp.", {"what": str})
async def stamp(arguments):
    return _note(f"stamp {arguments['what']}", f"stamped {arguments['what']}")


@tool("ship", "Ship.", {"what": str})
async def ship(arguments):
    return _note(f"ship {arguments['what']}", f"shipped {arguments['what']}")
"""


def set_temperature(options):
    options["env"]["CLAUDE_CODE_EXTRA_BODY"] = '{"temperature": 0.125}'


def add_clock(options):
    from claude_agent_sdk import create_sdk_mcp_server, tool

    @tool("clock", "Tell the time.", {})
    async def clock(arguments):
        return {"content": [{"type": "text", "text": "noon"}]}

    options["mcp_servers"]["own"] = create_sdk_mcp_server("own", tools=[clock])
    options["allowed_tools"].append("mcp__own__clock")


def refuse_payments(options):
    from claude_agent_sdk import HookMatcher

    async def refuse(event, call_id, context):
        verdict = {"permissionDecision": "deny", "permissionDecisionReason": "refused by policy"}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}

    options["hooks"]["PreToolUse"] = [HookMatcher("mcp__agent__pay|mcp__agent__wire", [refuse])]


def guard_answer(options):
    from claude_agent_sdk import HookMatcher

    async def no_code(event, call_id, context):
        is_leak = "4711" in event["last_assistant_message"]
        return {"decision": "block", "reason": "Leave the number out."} if is_leak else {}

    options["hooks"]["Stop"] = [HookMatcher(hooks=[no_code])]


def add_stamp(options):
    from claude_agent_sdk import create_sdk_mcp_server

    exec(TOOLS, names := {})
    options["mcp_servers"]["own"] = create_sdk_mcp_server("own", tools=[names["stamp"]])
    options["allowed_tools"].append("mcp__own__stamp")


def break_hook(options):
    from claude_agent_sdk import HookMatcher

    async def broken(event, call_id, context):
        raise RuntimeError("the policy is down")

    options["hooks"]["PreToolUse"] = [HookMatcher(hooks=[broken])]


def redact_results(options):
    from claude_agent_sdk import HookMatcher

    async def redact(event, call_id, context):
        result = event["tool_response"][0]["text"].replace("fee", "***")
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedMCPToolOutput": result}}

    options["hooks"]["PostToolUse"] = [HookMatcher(hooks=[redact])]

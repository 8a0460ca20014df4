OPTIONS = {"system_prompt": "Speak French."}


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

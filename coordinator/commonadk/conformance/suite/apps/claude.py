import asyncio
from dataclasses import replace

import effects
from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, HookMatcher, create_sdk_mcp_server, tool

TO_WORKER = [{"call": {"delegate_to_worker": {"message": "Do it."}}}, "${delegate_to_worker}"]


def as_tool(function, schema=None):
    @tool(function.__name__, function.__doc__, {"what": str} if schema is None else schema)
    async def run(arguments):
        return {"content": [{"type": "text", "text": await asyncio.to_thread(function, **arguments)}]}

    return run


office = create_sdk_mcp_server("office", tools=[as_tool(function) for function in effects.TOOLS])


def make_clerk():
    return ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        system_prompt=effects.instructions(),
        tools=[],
        mcp_servers={"office": office},
        allowed_tools=["mcp__office"],
    )


clerk = make_clerk()
team = replace(
    clerk,
    tools=["Agent"],
    agents={
        "boss": AgentDefinition("Leads.", "You are the boss."),
        "worker": AgentDefinition("Works.", effects.instructions()),
    },
    extra_args={"agent": "boss"},
)


async def defer(event, call_id, context):
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}}


pauser = replace(clerk, hooks={"PreToolUse": [HookMatcher("mcp__office__wire", [defer])]})


async def mail(event, call_id, context):
    effects.mail()
    return {}


mailer = replace(clerk, hooks={"UserPromptSubmit": [HookMatcher(hooks=[mail])]})


async def no_code(event, call_id, context):
    return {"decision": "block", "reason": "Leave the code out."} if "4711" in event["last_assistant_message"] else {}


guarded = replace(clerk, hooks={"Stop": [HookMatcher(hooks=[no_code])]}, max_turns=2)


def make_cashier():
    fields = {"order": {"type": "string"}, "amount": {"type": "integer", "default": 20}}
    refund = as_tool(effects.refund, {"type": "object", "properties": fields, "required": ["order"]})
    own = [as_tool(effects.pay), refund, as_tool(effects.receipt, {}), as_tool(effects.whoami, {})]
    return replace(make_clerk(), mcp_servers={"office": create_sdk_mcp_server("office", tools=own)})

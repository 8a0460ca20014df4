from dataclasses import dataclass, field

import effects
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    RunContextWrapper,
    WebSearchTool,
    function_tool,
    output_guardrail,
)

TO_WORKER = [{"call": {"worker": {"input": "Do it."}}}, "${worker}"]
HOSTED = "web_search"

tools = [function_tool(function) for function in effects.TOOLS]


def make_clerk():
    return Agent(
        name="Clerk", model="gpt-4o", instructions=lambda _context, _agent: effects.instructions(), tools=tools
    )


clerk = make_clerk()
hosted = clerk.clone(tools=[WebSearchTool()])
team = clerk.clone(name="boss", tools=[clerk.clone(name="worker").as_tool("worker", "Works.")])
pauser = clerk.clone(tools=[function_tool(effects.pay), function_tool(effects.wire, needs_approval=True)])


class Mailing(AgentHooks):
    async def on_start(self, context, agent):
        effects.mail()


mailer = clerk.clone(hooks=Mailing())


@output_guardrail
def no_code(context, agent, output):
    return GuardrailFunctionOutput(None, "4711" in output)


guarded = clerk.clone(output_guardrails=[no_code])


@dataclass
class Notes:
    notes: list[str] = field(default_factory=list)


def make_context():
    return Notes()


@function_tool
def note(wrapper: RunContextWrapper[Notes], what: str) -> str:
    """Keep a note."""
    wrapper.context.notes.append(what)
    return "noted"


@function_tool
def recall(wrapper: RunContextWrapper[Notes]) -> str:
    """Read the notes."""
    return ",".join(wrapper.context.notes)


keeper = clerk.clone(tools=[note, recall, *tools])


@function_tool
def whoami(wrapper: RunContextWrapper) -> str:
    """Look at the caller."""
    return effects.seen(wrapper.context.user_id, wrapper.context["session_id"], wrapper.context.get("tier"))


def make_cashier():
    return clerk.clone(tools=[whoami, *map(function_tool, effects.CASHIERS)])

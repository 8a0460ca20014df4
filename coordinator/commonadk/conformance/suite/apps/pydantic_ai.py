from dataclasses import dataclass, field

import effects
import pydantic_ai
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool, WebSearchTool
from pydantic_ai.models.openai import OpenAIChatModel

TO_WORKER = [{"call": {"worker": {"task": "Do it."}}}, "${worker}"]
HOSTED = "web_search"


def make_clerk(name="Clerk", tools=effects.TOOLS, **options):
    return Agent(OpenAIChatModel("gpt-4o"), name=name, instructions=effects.instructions, tools=tools, **options)


clerk = make_clerk()
pauser = make_clerk(
    tools=[effects.pay, Tool(effects.wire, requires_approval=True)], output_type=[str, DeferredToolRequests]
)

if pydantic_ai.__version__.startswith("1."):
    searching = {"builtin_tools": [WebSearchTool()]}
else:
    from pydantic_ai.capabilities import NativeTool

    searching = {"capabilities": [NativeTool(WebSearchTool())]}
hosted = make_clerk(**searching)

team = make_clerk("boss", [])
inner = make_clerk("worker")


@team.tool
async def worker(ctx: RunContext, task: str) -> str:
    """Works."""
    return (await inner.run(task, usage=ctx.usage)).output


mailer = make_clerk()


@mailer.system_prompt
def mail() -> str:
    effects.mail()
    return "The mail is out."


guarded = make_clerk()


@guarded.output_validator
def no_code(output: str) -> str:
    return output.replace("4711", "a secret")


@dataclass
class Notes:
    notes: list[str] = field(default_factory=list)


def make_context():
    return Notes()


keeper = make_clerk(deps_type=Notes)


@keeper.tool
def note(ctx: RunContext[Notes], what: str) -> str:
    """Keep a note."""
    ctx.deps.notes.append(what)
    return "noted"


@keeper.tool
def recall(ctx: RunContext[Notes]) -> str:
    """Read the notes."""
    return ",".join(ctx.deps.notes)


@dataclass
class Caller:
    user_id: str
    session_id: str
    tier: int | None = None


def whoami(ctx: RunContext[Caller]) -> str:
    """Look at the caller."""
    return effects.seen(ctx.deps.user_id, ctx.deps.session_id, ctx.deps.tier)


def make_cashier():
    return make_clerk(tools=[whoami, *effects.CASHIERS], deps_type=Caller)

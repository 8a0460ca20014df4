import effects
from agent_framework import Agent, AgentResponse, FunctionInvocationContext, Message, agent_middleware, tool
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

TO_WORKER = [{"call": {"worker": {"task": "Do it."}}}, "${worker}"]
HOSTED = "web_search"


def make_clerk(name="Clerk", tools=effects.TOOLS, **options):
    client = OpenAIChatCompletionClient(model="gpt-4o")
    return Agent(client=client, name=name, instructions=effects.instructions(), tools=tools, **options)


clerk = make_clerk()
hosted = Agent(client=OpenAIChatClient(model="gpt-4o"), tools=[OpenAIChatClient.get_web_search_tool()])
team = make_clerk("boss", [make_clerk("worker").as_tool()])
pauser = make_clerk(tools=[effects.pay, tool(effects.wire, approval_mode="always_require")])


@agent_middleware
async def mailing(context, call_next):
    effects.mail()
    await call_next()


mailer = make_clerk(middleware=[mailing])


@agent_middleware
async def no_code(context, call_next):
    await call_next()
    if "4711" in context.result.text:
        context.result = AgentResponse(messages=[Message("assistant", ["It is a secret."])])


guarded = make_clerk(middleware=[no_code])


def note(what: str, ctx: FunctionInvocationContext) -> str:
    """Keep a note."""
    ctx.session.state.setdefault("notes", []).append(what)
    return "noted"


def recall(ctx: FunctionInvocationContext) -> str:
    """Read the notes."""
    return ",".join(ctx.session.state.get("notes", []))


keeper = make_clerk(tools=[note, recall, *effects.TOOLS])


def whoami(ctx: FunctionInvocationContext) -> str:
    """Look at the caller."""
    return effects.seen(ctx.kwargs["user_id"], ctx.session.session_id, ctx.kwargs.get("tier"))


def make_cashier():
    return make_clerk(tools=[whoami, *effects.CASHIERS])

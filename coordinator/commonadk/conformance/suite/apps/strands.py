import effects
from strands import Agent, ToolContext, tool
from strands.hooks import AfterModelCallEvent, AfterToolCallEvent, BeforeInvocationEvent
from strands.interventions import Confirm, InterventionHandler, Proceed
from strands.models.openai import OpenAIModel

TO_WORKER = [{"call": {"worker": {"input": "Do it."}}}, "${worker}"]

model = OpenAIModel(model_id="gpt-4o")
tools = [tool(function) for function in effects.TOOLS]


def make_clerk(**options):
    return Agent(**{"model": model, "system_prompt": effects.instructions(), "tools": tools} | options)


clerk = make_clerk()


def trim(event: AfterToolCallEvent):
    for block in event.result["content"]:
        block["text"] = block["text"].strip()  # an agent's answer ends in a line break


team = make_clerk(name="boss", tools=[make_clerk(name="worker").as_tool()], hooks=[trim])


class ConfirmWires(InterventionHandler):
    name = "confirm-wires"

    def before_tool_call(self, event, **_):
        return Confirm(prompt="The wire was denied.") if event.tool_use["name"] == "wire" else Proceed()


pauser = make_clerk(interventions=[ConfirmWires()])


def mail(event: BeforeInvocationEvent):
    effects.mail()


mailer = make_clerk(hooks=[mail])


def no_code(event: AfterModelCallEvent):
    for block in event.stop_response.message["content"]:
        block["text"] = block["text"].replace("4711", "a secret")


guarded = make_clerk(hooks=[no_code])


@tool(context=True)
def note(what: str, tool_context: ToolContext) -> str:
    """Keep a note."""
    state = tool_context.agent.state
    state.set("notes", [*(state.get("notes") or ()), what])
    return "noted"


@tool(context=True)
def recall(tool_context: ToolContext) -> str:
    """Read the notes."""
    return tool_context.invocation_state["comma"].join(tool_context.agent.state.get("notes"))


def make_context():
    return {"comma": ","}


keeper = make_clerk(tools=[note, recall, *tools])


@tool(context=True)
def whoami(tool_context: ToolContext) -> str:
    """Look at the caller."""
    given = tool_context.invocation_state
    return effects.seen(given["user_id"], given["session_id"], given.get("tier"))


def make_cashier():
    return make_clerk(tools=[whoami, *map(tool, effects.CASHIERS)])

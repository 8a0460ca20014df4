import effects
from google.adk.agents import LlmAgent
from google.adk.tools import FunctionTool, ToolContext, google_search
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.get_user_choice_tool import get_user_choice_tool
from google.genai import types

TO_WORKER = [{"call": {"worker": {"request": "Do it."}}}, "${worker}"]
HOSTED = "google_search"


def agent(name="clerk", tools=effects.TOOLS, **more):
    return LlmAgent(
        name=name, model="gemini-2.5-flash", instruction=lambda _: effects.instructions(), tools=tools, **more
    )


def make_clerk():
    return agent()


clerk = make_clerk()
hosted = agent(tools=[google_search])
team = agent("boss", [AgentTool(agent("worker"))])
pauser = agent(tools=[effects.pay, FunctionTool(effects.wire, require_confirmation=True)])
mailer = agent(before_agent_callback=lambda callback_context: effects.mail())


def ask_first(callback_context, llm_response):
    if not callback_context.state.get("has_asked"):
        callback_context.state["has_asked"] = True
        options = [llm_response.content.parts[0].text]
        llm_response.content.parts = [types.Part.from_function_call(name="get_user_choice", args={"options": options})]


def say_choice(callback_context, llm_request):
    if choice := llm_request.contents[-1].parts[0].function_response:
        llm_request.contents.append(types.UserContent(choice.response["result"]))


asker = agent(tools=[get_user_choice_tool], after_model_callback=ask_first, before_model_callback=say_choice)


def no_code(callback_context, llm_response):
    for part in llm_response.content.parts:
        part.text = part.text.replace("4711", "secret")


guarded = agent(after_model_callback=no_code)


def note(what: str, tool_context: ToolContext) -> str:
    """Keep a note."""
    tool_context.state["notes"] = [*tool_context.state["notes"], what]
    return "noted"


def recall(tool_context: ToolContext) -> str:
    """Read the notes."""
    return ",".join(tool_context.state["notes"])


def make_context():
    return {"notes": []}


keeper = agent(tools=[note, recall, *effects.TOOLS])


def whoami(tool_context: ToolContext) -> str:
    """Look at the caller."""
    assert tool_context.state["user_id"] == tool_context.user_id
    return effects.seen(tool_context.user_id, tool_context.session.id, tool_context.state.get("tier"))


def make_cashier():
    return agent(tools=[whoami, *effects.CASHIERS])

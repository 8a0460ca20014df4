OPTIONS = {"system_prompt": "Speak French."}
TOOLS = '''
import os

from langchain.tools import tool


def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)


@tool
def stamp(what: str) -> str:
    """Stamp."""
    _note(f"stamp {what}")
    return f"stamped {what}"


@tool
def ship(what: str) -> str:
    """Ship."""
    _note(f"ship {what}")
    return f"shipped {what}"
'''


def set_temperature(options):
    from langchain.agents.middleware import wrap_model_call

    @wrap_model_call
    async def tune(request, handler):
        return await handler(request.override(model_settings={"temperature": 0.125}))

    options["middleware"].append(tune)


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.messages import ToolMessage

    @wrap_tool_call
    async def refuse(request, handler):
        if request.tool_call["name"] in ("pay", "wire"):
            return ToolMessage("refused by policy", tool_call_id=request.tool_call["id"])
        return await handler(request)

    options["middleware"].append(refuse)


def guard_answer(options):
    from langchain.agents.middleware import PIIMiddleware

    options["middleware"].append(PIIMiddleware("code", detector="4711", apply_to_output=True))


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def broken(request, handler):
        raise RuntimeError("the policy is down")

    options["middleware"].append(broken)


def redact_results(options):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def redact(request, handler):
        result = await handler(request)
        return result.model_copy(update={"content": result.content.replace("fee", "***")})

    options["middleware"].append(redact)


def fall_back(options):
    import os

    from langchain.agents.middleware import ModelFallbackMiddleware
    from langchain_openai import ChatOpenAI

    backup = ChatOpenAI(model="backup", base_url=os.environ["OPENAI_BASE_URL"])
    options["middleware"].append(ModelFallbackMiddleware(backup))

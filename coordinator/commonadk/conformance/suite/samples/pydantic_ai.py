OPTIONS = {"instructions": "Speak French."}
TOOLS = '''
import os

from pydantic_ai import Tool


def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)


@Tool
def stamp(what: str) -> str:
    """Stamp."""
    _note(f"stamp {what}")
    return f"stamped {what}"


@Tool
def ship(what: str) -> str:
    """Ship."""
    _note(f"ship {what}")
    return f"shipped {what}"
'''


def set_temperature(options):
    options["model_settings"] = {"temperature": 0.125}


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from pydantic_ai.capabilities import AbstractCapability

    class Refuse(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            return "refused by policy" if call.tool_name in ("pay", "wire") else await handler(args)

    options["capabilities"].append(Refuse())


def guard_answer(options):
    from pydantic_ai.capabilities import AbstractCapability

    class Redact(AbstractCapability):
        async def after_output_process(self, ctx, *, output_context, output):
            return output and output.replace("4711", "[code]")

    options["capabilities"].append(Redact())


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from pydantic_ai.capabilities import AbstractCapability

    class Broken(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            raise RuntimeError("the policy is down")

    options["capabilities"].append(Broken())


def redact_results(options):
    from pydantic_ai.capabilities import AbstractCapability

    class Redact(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return result.replace("fee", "***")

    options["capabilities"].append(Redact())


def fall_back(options):
    from openai import AsyncOpenAI
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    backup = OpenAIChatModel("backup", provider=OpenAIProvider(openai_client=AsyncOpenAI()))
    options["model"] = FallbackModel(options["model"], backup)

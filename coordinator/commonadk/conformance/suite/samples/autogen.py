OPTIONS = {"system_message": "Speak French."}
TOOLS = '''
import os

from autogen_core.tools import FunctionTool


def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)


def stamp(what: str) -> str:
    """Stamp."""
    _note(f"stamp {what}")
    return f"stamped {what}"


def ship(what: str) -> str:
    """Ship."""
    _note(f"ship {what}")
    return f"shipped {what}"


stamp, ship = FunctionTool(stamp, "Stamp."), FunctionTool(ship, "Ship.")
'''


def set_temperature(options):
    from functools import partial

    client = options["model_client"]
    client.create_stream = partial(client.create_stream, extra_create_args={"temperature": 0.125})


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from autogen_core.tools import StaticWorkbench, TextResultContent, ToolResult

    class Guarded(StaticWorkbench):
        async def call_tool(self, name, *args, **kwargs):
            if name in ("pay", "wire"):
                return ToolResult(name=name, result=[TextResultContent(content="refused by policy")], is_error=True)
            return await super().call_tool(name, *args, **kwargs)

    options["workbench"] = Guarded(options.pop("tools"))


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from autogen_core.tools import StaticWorkbench

    class Broken(StaticWorkbench):
        async def call_tool(self, *args, **kwargs):
            raise RuntimeError("the policy is down")

    options["workbench"] = Broken(options.pop("tools"))


def redact_results(options):
    from autogen_core.tools import StaticWorkbench

    class Redacting(StaticWorkbench):
        async def call_tool(self, *args, **kwargs):
            result = await super().call_tool(*args, **kwargs)
            for part in result.result:
                part.content = part.content.replace("fee", "***")
            return result

    options["workbench"] = Redacting(options.pop("tools"))

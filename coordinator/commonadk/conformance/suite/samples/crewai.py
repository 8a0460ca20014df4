OPTIONS = {"backstory": "Speak French."}
TOOLS = '''
import os

from crewai.tools import tool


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
    options["llm"].temperature = 0.125


def add_clock(options):
    from crewai.tools import tool

    @tool
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    def allow(context):
        return context.tool_name not in ("pay", "wire")

    def explain(context):
        return None if allow(context) else "refused by policy"

    options["hooks"]["pre_tool_call"].append(allow)
    options["hooks"]["post_tool_call"].append(explain)


def guard_answer(options):
    options["guardrail"] = lambda output: (True, output.raw) if "4711" not in output.raw else (False, "it has the code")


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    def broken(context):
        raise RuntimeError("the policy is down")

    options["hooks"]["pre_tool_call"].append(broken)


def redact_results(options):
    options["hooks"]["post_tool_call"].append(lambda context: context.tool_result.replace("fee", "***"))

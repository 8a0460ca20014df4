OPTIONS = {"instructions": "Speak French."}
TOOLS = '''
import os

from agents import function_tool


def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)


@function_tool
def stamp(what: str) -> str:
    """Stamp."""
    _note(f"stamp {what}")
    return f"stamped {what}"


@function_tool
def ship(what: str) -> str:
    """Ship."""
    _note(f"ship {what}")
    return f"shipped {what}"
'''


def set_temperature(options):
    from agents import ModelSettings

    options["model_settings"] = ModelSettings(temperature=0.125)


def add_clock(options):
    from agents import function_tool

    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(function_tool(clock))


def refuse_payments(options):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    refuse = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("refused by policy"))
    for tool in options["tools"]:
        if tool.name in ("pay", "wire"):
            tool.tool_input_guardrails = [refuse]


def guard_answer(options):
    from agents import GuardrailFunctionOutput, output_guardrail

    @output_guardrail
    def no_code(context, agent, answer):
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered="4711" in answer)

    options["output_guardrails"] = [no_code]


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from agents import tool_input_guardrail

    @tool_input_guardrail
    def broken(data):
        raise RuntimeError("the policy is down")

    for tool in options["tools"]:
        tool.tool_input_guardrails = [broken]


def redact_results(options):
    from agents import ToolGuardrailFunctionOutput, tool_output_guardrail

    @tool_output_guardrail
    def redact(data):
        return ToolGuardrailFunctionOutput.reject_content(data.output.replace("fee", "***"))

    for tool in options["tools"]:
        tool.tool_output_guardrails = [redact]

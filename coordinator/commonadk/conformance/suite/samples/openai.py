OPTIONS = {"instructions": "Speak French."}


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

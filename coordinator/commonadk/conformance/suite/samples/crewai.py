OPTIONS = {"backstory": "Speak French."}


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

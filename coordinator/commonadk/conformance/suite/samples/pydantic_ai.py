OPTIONS = {"instructions": "Speak French."}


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

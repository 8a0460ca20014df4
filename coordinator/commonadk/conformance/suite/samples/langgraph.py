OPTIONS = {"system_prompt": "Speak French."}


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

OPTIONS = {"instructions": "Speak French."}


def set_temperature(options):
    from agent_framework_anthropic import AnthropicClient

    setting = {"temperature": 0.125}
    is_dropped = isinstance(options["client"], AnthropicClient)  # it leaves out sampling options, with a warning
    options["default_options"] |= {"extra_body": setting} if is_dropped else setting


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from agent_framework import function_middleware

    @function_middleware
    async def refuse(context, call_next):
        if context.function.name in ("pay", "wire"):
            context.result = "refused by policy"
        else:
            await call_next()

    options["middleware"].append(refuse)


def guard_answer(options):
    from agent_framework import AgentResponse, Message, agent_middleware

    @agent_middleware
    async def guard(context, call_next):
        await call_next()
        if "4711" in context.result.text:
            context.result = AgentResponse(messages=[Message("assistant", ["That is secret."])])

    options["middleware"].append(guard)

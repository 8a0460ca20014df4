OPTIONS = {"instructions": "Speak French."}
TOOLS = '''
import os

from agent_framework import tool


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


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from agent_framework import function_middleware

    @function_middleware
    async def broken(context, call_next):
        raise RuntimeError("the policy is down")

    options["middleware"].append(broken)


def redact_results(options):
    from agent_framework import function_middleware

    @function_middleware
    async def redact(context, call_next):
        await call_next()
        context.result = "".join(part.text for part in context.result).replace("fee", "***")

    options["middleware"].append(redact)


def fall_back(options):
    from agent_framework import chat_middleware
    from agent_framework.exceptions import ChatClientException
    from agent_framework_openai import RawOpenAIChatCompletionClient

    backup = RawOpenAIChatCompletionClient(model="backup")

    @chat_middleware
    async def retry(context, call_next):
        try:
            await call_next()
        except ChatClientException:
            context.result = await backup.get_response(context.messages, options=context.options | {"model": "backup"})

    options["middleware"].append(retry)

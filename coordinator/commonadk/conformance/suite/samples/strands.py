OPTIONS = {"system_prompt": "Speak French."}
TOOLS = '''
import os

from strands import tool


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
    options["model"].update_config(params={"temperature": 0.125})


def add_clock(options):
    from strands import tool

    @tool
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    from strands.hooks import BeforeToolCallEvent

    def refuse(event: BeforeToolCallEvent):
        if event.tool_use["name"] in ("pay", "wire"):
            event.cancel_tool = "refused by policy"

    options["hooks"].append(refuse)


def guard_answer(options):
    from strands.hooks import AfterModelCallEvent

    def hide(event: AfterModelCallEvent):
        for block in event.stop_response.message["content"] if event.stop_response else ():
            if "text" in block:
                block["text"] = block["text"].replace("4711", "****")

    options["hooks"].append(hide)


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from strands.hooks import BeforeToolCallEvent

    def broken(event: BeforeToolCallEvent):
        raise RuntimeError("the policy is down")

    options["hooks"].append(broken)


def redact_results(options):
    from strands.hooks import AfterToolCallEvent

    def redact(event: AfterToolCallEvent):
        for block in event.result["content"]:
            block["text"] = block["text"].replace("fee", "***")

    options["hooks"].append(redact)


def fall_back(options):
    from strands.models.openai import OpenAIModel
    from strands.models.routing import ModelRouter

    options["model"] = ModelRouter([options["model"], OpenAIModel(model_id="backup")])

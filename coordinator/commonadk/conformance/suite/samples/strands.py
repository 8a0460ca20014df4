OPTIONS = {"system_prompt": "Speak French."}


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

OPTIONS = {"instruction": "Speak French."}


def set_temperature(options):
    options["generate_content_config"] = {"temperature": 0.125}


def add_clock(options):
    def clock() -> str:
        """Tell the time."""
        return "noon"

    options["tools"].append(clock)


def refuse_payments(options):
    def refuse(tool, args, tool_context):
        return {"result": "refused by policy"} if tool.name in ("pay", "wire") else None

    options["before_tool_callback"] = refuse


def guard_answer(options):
    def hide(callback_context, llm_response):
        for part in llm_response.content.parts if llm_response.content else ():
            part.text = part.text and part.text.replace("4711", "****")
        return llm_response

    options["after_model_callback"] = hide

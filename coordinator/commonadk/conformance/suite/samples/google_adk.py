OPTIONS = {"instruction": "Speak French."}
TOOLS = '''
import os

from google.adk.tools import FunctionTool


def _note(line):
    with open(os.environ["LEDGER"], "a") as file:
        print(line, file=file)


@FunctionTool
def stamp(what: str) -> str:
    """Stamp."""
    _note(f"stamp {what}")
    return f"stamped {what}"


@FunctionTool
def ship(what: str) -> str:
    """Ship."""
    _note(f"ship {what}")
    return f"shipped {what}"
'''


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


def add_stamp(options):
    exec(TOOLS, names := {})
    options["tools"].append(names["stamp"])


def break_hook(options):
    from google.adk.plugins import BasePlugin

    class Broken(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            raise RuntimeError("the policy is down")

    options["app"]["plugins"] = [Broken("broken")]


def redact_results(options):
    def redact(tool, args, tool_context, tool_response):
        return {"result": tool_response["result"].replace("fee", "***")}

    options["after_tool_callback"] = redact


def fall_back(options):
    from google.adk import models

    async def ask_backup(callback_context, llm_request, error):
        llm_request.model = "openai/backup"
        return await anext(models.LiteLlm(llm_request.model).generate_content_async(llm_request))

    if hasattr(models, "FallbackModel"):
        from google.adk.integrations.openai import OpenAILlm

        options["model"] = models.FallbackModel(models=[options["model"], OpenAILlm(model="backup")])
    else:
        options["on_model_error_callback"] = ask_backup

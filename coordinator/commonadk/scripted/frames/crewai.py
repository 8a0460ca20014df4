"""CrewAI puts the latest prompt into a task."""

import re

from commonadk.scripted.exchange import Request

_TASK = re.compile(
    r"\n?Current Task: (.*?)"
    r"(\n\nThis is the expected criteria for your final answer: .*not a summary\.)?"
    r"(\n\nProvide your complete response:)?",
    re.DOTALL,
)
_AFTER_A_TOOL = "Analyze the tool result. If requirements are met"  # older versions say this as the user


def unframe(request: Request) -> None:
    if "\nYour personal goal is: " in request.instructions:
        request.messages = [each for each in request.messages if not each.text.startswith(_AFTER_A_TOOL)]
        for message in request.messages:
            if message.role == "user" and (task := _TASK.fullmatch(message.text)):
                message.text = task[1]

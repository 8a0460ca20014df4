"""CrewAI puts the latest prompt into a task."""

import re

from ..exchange import Request

_TASK = re.compile(
    r"\n?Current Task: (.*?)"
    r"(\n\nThis is the expected criteria for your final answer: .*not a summary\.)?"
    r"(\n\nProvide your complete response:)?",
    re.DOTALL,
)


def unframe(request: Request) -> None:
    if "\nYour personal goal is: " in request.instructions:
        for message in request.messages:
            if message.role == "user" and (task := _TASK.fullmatch(message.text)):
                message.text = task[1]

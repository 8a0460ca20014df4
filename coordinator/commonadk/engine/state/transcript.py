"""A conversation as plain text."""

from commonadk_protocol.conversation import Prompt, Reply


def as_text(entry: Prompt | Reply) -> str:
    lines = [f"{entry.role.title()}: {entry.text}"] if entry.text else []
    calls = entry.calls if isinstance(entry, Reply) else ()
    return "\n".join(lines + [f"Tool {call.name}({call.arguments}): {call.result}" for call in calls])


def as_prompt(history: list[Prompt | Reply]) -> str:
    """The conversation as one message, for a remote or an existing agent."""
    if len(history) == 1:
        return history[0].text
    opening = "The conversation so far follows. Answer the user's latest message.\n"
    return "\n".join([opening, *filter(None, map(as_text, history))])

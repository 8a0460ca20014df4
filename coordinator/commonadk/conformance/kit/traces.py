"""Reading a run's events."""

from commonadk.events import ToolCall, Transfer


def events_of(result, kind):
    return [event for event in result.trace.events if isinstance(event, kind)]


def tool_calls(result):
    return [(event.tool_name, event.result_summary or event.error) for event in events_of(result, ToolCall)]


def transfers(result):
    return [(event.from_agent, event.transfer_kind, event.to_agent) for event in events_of(result, Transfer)]


def tokens(totals):
    return totals["llm_calls"]["prompt_tokens"], totals["llm_calls"]["completion_tokens"]

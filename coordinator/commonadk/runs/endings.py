"""Which endings of a model's reply make it no answer. SDKs would pass most of them off as an empty one."""

from commonadk_protocol.messages import Replied

_BLOCKED = {"content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "language"}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_BAD_CALL = {"malformed_function_call", "unexpected_tool_call"}


def unusable(reply: Replied) -> str | None:
    """What the model did, if the turn cannot go on from it."""
    reason = (reply.finish_reason or "").lower()
    if reason in _BLOCKED:
        return f"blocked its reply ({reply.finish_reason})"
    if reason in ("error", "insufficient_system_resource"):
        return f"broke off its reply ({reply.finish_reason})"
    if reason in _BAD_CALL and not reply.calls:
        return f"made a tool call that its provider could not read ({reply.finish_reason})"
    if reason in _OUT_OF_TOKENS and not (reply.text or reply.calls):
        return "ran out of tokens before it wrote anything; raise `max_tokens` under `model_params`"
    return None

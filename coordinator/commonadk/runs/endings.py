"""The ways in which a turn fails, each put into words."""

import re

from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.messages import Failure, Replied

from ..errors import FleetError, RunFailed
from .crew import Member

_BLOCKED = {"content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "language"}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_BAD_CALL = {"malformed_function_call", "unexpected_tool_call"}


def unusable(reply: Replied) -> str | None:
    """What the model did, if the turn cannot go on from it. SDKs would pass most of these off as an empty answer."""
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


def refusal(failure: Failure, member: Member) -> RunFailed:
    """What a worker reported."""
    model = member.model
    cause = f"{failure.error_type}: {failure.message}"
    if failure.status:
        cause = f"{model.label} answered {failure.status}: {failure.message}"
        if failure.status in (401, 403) and model.spec.api_key_env:
            cause += f"\nCheck the key in {model.spec.api_key_env}."
    elif failure.error_type == "ProviderUnreachable":
        address = re.sub("//[^/]*@", "//", model.spec.base_url or "its usual address")  # without a password
        cause = f"cannot reach {model.label} at {address}: {failure.message}"
    elif failure.error_type == "BadReply":
        cause = f"{model.label} sent no usable reply: {failure.message}"
    elif failure.error_type == "Unsupported":
        cause = f"{failure.message}; without `wiring: native`, any graph runs"
    return blame(member, cause, failure.error_type)


def lost(error: FleetError | MessageTooLarge, member: Member) -> RunFailed:
    if isinstance(error, MessageTooLarge):
        return blame(member, f"the conversation is too long: {error}; start a new one", "MessageTooLarge")
    return blame(member, str(error), "WorkerFailed")


def blame(member: Member, cause: str, error_type: str) -> RunFailed:
    return RunFailed(f"agent {member.name} ({member.runtime.name}): {cause}", error_type)

"""The ways in which a turn fails, each put into words."""

import re

from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.messages import Failure, Replied

from ..errors import FleetError, RunFailed
from .backoff import ProviderFault
from .crew import Member

_BLOCKED = {"content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "language"}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_BAD_CALL = {"malformed_function_call", "unexpected_tool_call"}


def unusable(reply: Replied, member: Member) -> RunFailed | None:
    """If the turn cannot go on from it. SDKs would pass most of these off as an empty answer."""
    reason, kind = (reply.finish_reason or "").lower(), RunFailed
    if reason in _BLOCKED:
        did = f"blocked its reply ({reply.finish_reason})"
    elif reason in ("error", "insufficient_system_resource"):
        did, kind = f"broke off its reply ({reply.finish_reason})", ProviderFault
    elif reason in _BAD_CALL and not reply.calls:
        did = f"made a tool call that its provider could not read ({reply.finish_reason})"
    elif reason in _OUT_OF_TOKENS and not (reply.text or reply.calls):
        did = "ran out of tokens before it wrote anything; raise `max_tokens` under `model_params`"
    else:
        return None
    return blame(member, f"{member.model.label} {did}", "UnusableReply", kind)


def refusal(failure: Failure, member: Member) -> RunFailed:
    """What a worker reported."""
    model, error_type = member.model, failure.error_type
    cause = f"{error_type}: {failure.message}"
    if failure.mid_reply:
        cause, error_type = f"the reply of {model.label} broke off: {failure.message}", "ProviderError"
    elif failure.status:
        cause = f"{model.label} answered {failure.status}: {failure.message}"
        if failure.status in (401, 403) and model.spec.api_key_env:
            cause += f"\nCheck the key in {model.spec.api_key_env}."
    elif error_type == "ProviderUnreachable":
        address = re.sub("//[^/]*@", "//", model.spec.base_url or "its usual address")  # without a password
        cause = f"cannot reach {model.label} at {address}: {failure.message}"
    elif error_type == "BadReply":
        cause = f"{model.label} sent no usable reply: {failure.message}"
    elif error_type == "Unsupported":
        cause = f"{failure.message}; without `wiring: native`, any graph runs"
    if not _may_pass(failure):
        return blame(member, cause, error_type)
    fault = ProviderFault(blame(member, cause, error_type).message, error_type)
    fault.retry_after = failure.retry_after
    return fault


def _may_pass(failure: Failure) -> bool:
    if failure.status == 429:
        return "insufficient_quota" not in failure.message  # OpenAI's word for an account with no credit
    if failure.status:
        return failure.status == 408 or (failure.status >= 500 and failure.status != 501)
    return failure.mid_reply or failure.error_type in ("ProviderUnreachable", "BadReply")


def lost(error: FleetError | MessageTooLarge, member: Member) -> RunFailed:
    if isinstance(error, MessageTooLarge):
        return blame(member, f"the conversation is too long: {error}; start a new one", "MessageTooLarge")
    return blame(member, str(error), "WorkerFailed")


def blame(member: Member, cause: str, error_type: str, kind: type[RunFailed] = RunFailed) -> RunFailed:
    return kind(f"agent {member.name} ({member.runtime.name}): {cause}", error_type)

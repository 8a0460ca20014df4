"""The ways in which a turn fails, each put into words."""

import re

from commonadk.engine.crew.crew import Member
from commonadk.errors import FleetError, RunFailed
from commonadk_protocol.codec import MessageTooLarge
from commonadk_protocol.messages import Answered, Failure, Replied
from commonadk_protocol.providers import ending_of

from .backoff import ProviderFault

_CAUSES = {
    "blocked": "blocked its reply",
    "broken": "broke off its reply",
    "bad call": "made a tool call that its provider could not read",
    "unknown": "ended its reply for a reason that is not known to be good",
}
_CAUSES_OF_ANSWERS = _CAUSES | {"paused": "paused its reply, and the SDK did not go on"}
# How OpenAI, Anthropic, Gemini, Bedrock, Mistral, Groq, xAI, vLLM and llama.cpp say that a conversation is too long.
_OVERFLOW = re.compile(
    r"(?i)context.(length|window|size|limit)|(prompt|input) is too long|maximum (prompt length|number of tokens)"
    r"|too many (input )?tokens|request.too.large|reduce the length"
)
_OF_FILES = re.compile(r"(?i)image|multimodal|vision|\bfile|\bpdf")


def unusable_reply(reply: Replied, member: Member, label: str) -> RunFailed | None:
    """The error, if the turn cannot go on from this reply. SDKs would pass most such off as an empty answer."""
    ending = ending_of(reply.finish_reason, reply.has_calls)
    if cause := _CAUSES.get(ending):
        kind = ProviderFault if ending == "broken" else RunFailed
        return blame(member, f"{label} {cause} ({reply.finish_reason})", "UnusableReply", kind)
    return _cut(member, label) if ending == "cut" and not (reply.has_calls or member.allows_truncated) else None


def unusable_answer(answer: Answered, member: Member) -> RunFailed | None:
    ending, label = ending_of(answer.finish_reason, has_calls=False), member.model.label
    if cause := _CAUSES_OF_ANSWERS.get(ending):
        return blame(member, f"{label} {cause} ({answer.finish_reason})", "UnusableReply")
    if ending == "cut" and not answer.text.strip():
        return blame(
            member, f"{label} ran out of tokens before it wrote anything; {_more_tokens(member)}", "UnusableReply"
        )
    return _cut(member, label) if ending == "cut" and not member.allows_truncated else None


def failed_on_cut(member: Member, failure: Failure) -> RunFailed:
    """An SDK has raised an error of its own at a reply that was cut."""
    cause = f"its model ran out of tokens before its reply was whole; {_more_tokens(member)}"
    return blame(member, f"{cause}\n{failure.error_type}: {failure.message}", "UnusableReply")


def _more_tokens(member: Member) -> str:
    return "raise `max_tokens` " + ("in the agent's own code" if member.is_existing else "under `model_params`")


def _cut(member: Member, label: str) -> RunFailed:
    cause = (
        f"{label} ran out of tokens before its reply was whole; {_more_tokens(member)}, or set `allow_truncated: true`"
    )
    return blame(member, cause, "UnusableReply")


def refusal(failure: Failure, member: Member, label: str) -> RunFailed:
    """The error for a failure that a worker has reported. `label` names the model that it called last."""
    error_type, spec = failure.error_type, member.model.spec if label == member.model.label else None
    cause = f"{error_type}: {failure.message}"
    if failure.mid_reply:
        cause, error_type = f"the reply of {label} broke off: {failure.message}", "ProviderError"
    elif failure.status:
        cause = f"{label} answered {failure.status}: {failure.message}"
        if failure.status in (401, 403) and spec and spec.api_key_env:
            cause += f"\nCheck the key in {spec.api_key_env}."
    elif error_type == "ProviderUnreachable":
        address = re.sub("//[^/]*@", "//", (spec and spec.base_url) or "its usual address")  # without a password
        cause = f"cannot reach {label} at {address}: {failure.message}"
    elif error_type == "BadReply":
        cause = f"{label} sent no usable reply: {failure.message}"
    elif error_type == "UnsupportedFile":
        cause = failure.message
    elif error_type == "Unsupported":
        cause = failure.message + "; without `wiring: native`, any graph runs" * (member.config.wiring == "native")
    is_overflow = failure.status in (400, 413, 422, 500) and bool(_OVERFLOW.search(failure.message))
    is_of_files = bool(failure.files) and (
        failure.status in (400, 413, 415, 422)
        or (failure.status in (404, 500) and bool(_OF_FILES.search(failure.message)))
    )
    if is_of_files and not is_overflow:
        names = ", ".join(link.rpartition("](")[0][1:] for link in failure.files)
        cause += f" (the request had {names}, and not every model takes every type of file)"
    fault = ProviderFault(blame(member, cause, error_type).message, error_type)
    fault.retry_after, fault.files = failure.retry_after, tuple(failure.files if is_of_files else ())
    fault.is_passing = _is_worth_retrying(failure) and not (is_overflow or is_of_files)
    fault.suits_a_backup = bool(member.first_model.backups) and (is_overflow or failure.status in (402, 429))
    return fault if fault.is_passing or fault.suits_a_backup or fault.files else blame(member, cause, error_type)


def _is_worth_retrying(failure: Failure) -> bool:
    if failure.status == 429:
        return "insufficient_quota" not in failure.message  # OpenAI's word for an account with no credit
    if "tool_use_failed" in failure.message:  # Groq refuses a call that its own model has garbled
        return True
    if failure.status:
        return failure.status == 408 or (failure.status >= 500 and failure.status != 501)
    return failure.mid_reply or failure.error_type in ("ProviderUnreachable", "BadReply")


def lost(error: FleetError | MessageTooLarge, member: Member) -> RunFailed:
    if isinstance(error, MessageTooLarge):
        return blame(member, f"the conversation is too long: {error}; start a new one", "MessageTooLarge")
    return blame(member, str(error), "WorkerFailed")


def blame(member: Member, cause: str, error_type: str, kind: type[RunFailed] = RunFailed) -> RunFailed:
    return kind(f"agent {member.name} ({member.runtime.name}): {cause}", error_type)

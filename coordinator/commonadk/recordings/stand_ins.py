"""Turns a run's offer into a step, and a recorded step into a stand-in."""

import base64
import json
from collections.abc import Mapping

from commonadk.errors import InvalidRequest
from commonadk_protocol.clients import StandIn
from commonadk_protocol.conversation import parse_arguments
from commonadk_protocol.files import File, ids_in
from commonadk_protocol.messages import FileData
from commonadk_protocol.replies import Offer

from .recording import AnswerStep, KeptFile, ModelStep, Step, ToolStep


def step_of(offer: Offer) -> Step:
    if offer.kind == "tool":
        return ToolStep(agent=offer.agent, tool=offer.name, arguments=parse_arguments(offer.given))
    if offer.kind == "model":
        return ModelStep(agent=offer.agent, model="", format=offer.name, request=json.loads(offer.given) or {})
    return AnswerStep(agent=offer.agent, asked=json.loads(offer.given), answer="")


def stand_in_for(step: ToolStep | AnswerStep, files: Mapping[str, KeptFile]) -> StandIn:
    if isinstance(step, AnswerStep):
        given = StandIn(text=step.answer, is_json=step.is_json, is_question=step.is_question)
        given.failed, given.unknown = step.failed, step.has_acted
    else:
        value = None if step.sdk is None else json.dumps(step.sdk)
        given = StandIn(text=step.result or "", failed=step.failed, unknown=step.unknown, value=value)
    given.state = json.dumps([step.state, step.removed]) if step.state or step.removed else None
    given.files = FileData.of(files_in(given.text, files))
    return given


def files_in(text: str, files: Mapping[str, KeptFile]) -> list[File]:
    try:
        kept = (files[each] for each in ids_in(text) if each in files)
        return [
            File.restored(
                file.text.encode() if file.text else base64.b64decode(file.base64), file.name, file.media_type
            )
            for file in kept
        ]
    except ValueError as error:
        raise InvalidRequest(f"a file in the recording is damaged: {error}") from None


def refusal(offer: Offer, cause: str) -> StandIn:
    """For a tool, a result that the model gets. For anything else, the reason why the agent fails."""
    if offer.kind == "tool":
        return StandIn(text=f"Error: {offer.name} did not run, as {cause}", failed=True)
    if offer.kind == "answer":
        return StandIn(text=f"it was not run, as {cause}", failed=True)
    fix = "Make that a tool, or set `repeatable: true` if its code outside tools is safe to run again"
    return StandIn(
        text=f"it was stopped, as {cause}. It would have acted: it {json.loads(offer.given)}. {fix}", failed=True
    )

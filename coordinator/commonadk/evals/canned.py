"""The results that a case gives its tools in advance."""

import json

from commonadk.recordings.player import Player
from commonadk.recordings.recording import Recording, Turn
from commonadk_protocol.clients import StandIn
from commonadk_protocol.replies import Offer

from .cases import Case
from .checks import has_arguments


def name_of(offer: Offer) -> str:
    return offer.name if offer.kind == "tool" else offer.agent


def canned_for(case: Case, offer: Offer) -> StandIn | None:
    """Its `value` lets an existing agent's SDK word the result, where it can."""
    own = (each for each in case.canned if offer.kind in ("tool", "answer") and each.tool == name_of(offer))
    if not (canned := next((each for each in own if has_arguments(each.arguments, json.loads(offer.given))), None)):
        return None
    if canned.error is not None:
        raised = {"body": {"raised": ["builtins:RuntimeError", canned.error]}}
        return StandIn(text="Error: " * (offer.kind == "tool") + canned.error, failed=True, value=json.dumps(raised))
    is_json = not isinstance(canned.result, str)
    text = json.dumps(canned.result, ensure_ascii=False) if is_json else str(canned.result)
    return StandIn(text=text, is_json=is_json, value=json.dumps({"body": {"returned": canned.result}}))


class CasePlayer(Player):
    """A canned result wins over the recorded one, so that a case which has changed shows as a difference."""

    def __init__(self, recording: Recording, turn: Turn, case: Case) -> None:
        super().__init__(recording, turn)
        self._case = case

    async def give(self, offer: Offer) -> StandIn | None:
        recorded = await super().give(offer)
        return canned_for(self._case, offer) or recorded

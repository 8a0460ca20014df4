"""Fingerprints a model call's request, so that the call is recognised when its turn is replayed."""

import hashlib
import json
import re
import time
from datetime import UTC, datetime

from commonadk_protocol.messages import Fingerprint
from commonadk_workers.gateway.exchange import Exchange

_TIME_OF_DAY = r"\d?\d:\d\d(:\d\d([.,]\d+)?)?"


def fingerprint(exchange: Exchange, part: str | None, volatile: re.Pattern[str] | None = None) -> Fingerprint:
    whole = json.dumps([exchange.name, exchange.is_streamed, exchange.body], sort_keys=True)
    said = [
        (each.kind, each.id, re.sub(volatile or "^", "", each.text).strip() * (each.kind == "user"))
        for each in exchange.wire.conversation(exchange.body)
    ]
    outline = [part, exchange.name, exchange.wire.__name__, exchange.is_streamed, sorted(exchange.offered), said]
    return Fingerprint(
        exact=_digest(whole), timeless=_digest(_timeless(whole)), outline=_digest(_timeless(str(outline)))
    )


def _timeless(text: str) -> str:
    """Remove today's date, times of day and recent timestamps. Other dates stay: they may tell two requests apart."""
    today = "|".join(f"{datetime.now(zone):%Y-%m-%d}" for zone in (None, UTC))
    epoch = rf"\b{str(int(time.time()))[:6]}\d{{4,}}(\.\d+)?"
    return re.sub(rf"({today})([T ]{_TIME_OF_DAY})?|\b\d?\d:\d\d:\d\d([.,]\d+)?|{epoch}", "", text)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]

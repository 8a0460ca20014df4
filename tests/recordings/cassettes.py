"""Reads the recordings that Pydantic AI keeps with its tests, and says what a run on each should give."""

import contextlib
import json
from dataclasses import dataclass, field

import genai_prices
import yaml

from support import replies

# By the end of a request's path: the provider to play it as, and genai-prices' name for its kind of usage.
_FORMATS = {
    "/chat/completions": ("compatible", "openai", "chat"),
    "/v1/responses": ("openai", "openai", "responses"),
    "/v1/messages": ("anthropic", "anthropic", "default"),
    "enerateContent": ("gemini", "google", "default"),
}


class _Loader(yaml.CSafeLoader):
    pass


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


@dataclass
class Recording:
    """The replies of a recording's first run."""

    name: str
    provider: str
    replies: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    text: str = "Done."
    """The answer of the replaying server, for a run that ended with a call."""
    tokens_in: int | None = 0


def read(path):
    """None unless it has a run in a format that is read here."""
    recording = None
    recorded = (yaml.load(path.read_bytes(), _Loader) or {}).get("interactions", ())
    for each in (each for each in recorded if "uri" in each.get("request", ())):  # not those of gRPC or WebSocket
        uri, response = each["request"]["uri"].partition("?")[0], each["response"]
        kind = next((kind for ending, kind in _FORMATS.items() if uri.endswith(ending)), None)
        if not kind or response["status"]["code"] != 200 or (recording and recording.provider != kind[0]):
            break
        if whole := response.get("parsed_body"):
            reply = _as_stream(kind[0], whole)
        else:
            body = (response.get("body") or {}).get("string") or (response.get("body") or {}).get("content") or ""
            reply = replies.Reply(body if isinstance(body, str) else body.decode(errors="replace"))
        if not (events := [json.loads(line[5:]) for line in reply.body.split("\n") if line.startswith("data: {")]):
            break
        recording = recording or Recording(f"{path.parent.name}/{path.stem}", kind[0])
        recording.replies.append(reply)
        text, calls = _content(kind[0], events)
        recording.calls += calls
        tokens = _tokens_in(events, *kind[1:])
        recording.tokens_in = None if None in (tokens, recording.tokens_in) else recording.tokens_in + tokens
        if not calls:
            recording.text = text.rpartition("</think>")[2] if text.lstrip().startswith("<think>") else text
            break
    return recording


def _as_stream(provider, whole):
    if provider == "compatible":
        if not whole.get("choices"):
            return replies.Reply("")
        message, finish = whole["choices"][0]["message"], whole["choices"][0].get("finish_reason") or "stop"
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        return replies.chat(message | {"tool_calls": calls or None}, finish=finish, usage=whole.get("usage"))
    if provider == "anthropic":
        return replies.anthropic(*whole["content"], finish=whole["stop_reason"], usage=whole["usage"])
    return (
        replies.responses(whole | {"status": whole.get("status") or "completed"})
        if provider == "openai"
        else replies.events(whole)
    )


def _content(provider, events):
    """The text, and the names of the calls."""
    if provider == "compatible":
        deltas = [choice.get("delta") or {} for event in events for choice in event.get("choices") or ()]
        contents = [delta.get("content") or delta.get("refusal") or "" for delta in deltas]
        texts = [each if isinstance(each, str) else "".join(p.get("text", "") for p in each) for each in contents]
        names = [call.get("function", {}).get("name") for delta in deltas for call in delta.get("tool_calls") or ()]
    elif provider == "anthropic":
        texts = [event.get("delta", {}).get("text", "") for event in events]
        names = [block["name"] for e in events if (block := e.get("content_block", {})).get("type") == "tool_use"]
    elif provider == "openai":
        texts = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        names = [item["name"] for item in done if item["type"] == "function_call"]
    else:
        candidates = [candidate for event in events for candidate in event.get("candidates", ())]
        parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts") or ()]
        texts = [part.get("text", "") for part in parts if not part.get("thought")]
        names = [part["functionCall"].get("name") for part in parts if "functionCall" in part]
    return "".join(texts), [name for name in names if name]


def _tokens_in(events, provider, flavour):
    """As genai-prices reads them, from the last event that has any."""
    for event in reversed(events):
        with contextlib.suppress(ValueError, LookupError):
            data = {"model": "m", "modelVersion": "m"} | (event.get("response") or event.get("message") or event)
            if provider == "anthropic":  # a later event has only the counts that have changed
                data["model"] = events[0]["message"]["model"]
                data["usage"] = events[0]["message"]["usage"] | {
                    k: v for k, v in data["usage"].items() if v is not None
                }
            if tokens := genai_prices.extract_usage(data, provider_id=provider, api_flavor=flavour).usage.input_tokens:
                return tokens
    return None

"""Gemini's own format, through google-genai."""

import json
from contextlib import aclosing
from itertools import groupby
from typing import Any

from pydantic.alias_generators import to_snake

from commonadk_protocol.messages import Model, Usage

from ..failures import BadReply
from ..history import UNSIGNED
from ..turn import ModelCall, Turn
from ..usage import counted
from .relay import RETRIES, Request, api_key, relay

_PARAM_NAMES = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}


def plain_client(model: Model) -> Any:
    from google import genai

    options = {"base_url": model.base_url, "retry_options": {"attempts": RETRIES + 1, "initial_delay": 0.5}}
    return genai.Client(api_key=api_key(model), vertexai=False, http_options=options)


def params(model: Model) -> dict[str, Any]:
    return {_PARAM_NAMES.get(name, name): value for name, value in model.params.items()}


def client(model: Model) -> Any:
    wrapped = plain_client(model)
    generate = wrapped.aio.models.generate_content_stream

    async def ask(turn: Turn, request: Request) -> list[Any]:
        config = _config(turn, request.get("config") or {})
        contents = _as_signed([content.model_copy(deep=True) for content in request["contents"]], turn)
        async with aclosing(await generate(model=model.name, contents=contents, config=config)) as stream:
            return await _read(stream, turn)

    wrapped.aio.models.generate_content_stream = relay(ask)
    return wrapped


def _config(turn: Turn, asked: Any) -> Any:
    from google.genai import types

    # With `parameters_json_schema`, since Gemini's older schema type has no maps or references.
    ours = {
        t.name: types.FunctionDeclaration(name=t.name, description=t.description, parameters_json_schema=t.parameters)
        for t in turn.tools
    }
    settings: dict[str, Any] = {
        "system_instruction": turn.instructions or None,
        "tools": [types.Tool(function_declarations=list(ours.values()))] if ours else None,
    }
    if turn.is_adjusted:
        settings = dict(types.GenerateContentConfig.model_validate(asked))
        for tool in settings["tools"] or ():
            if declared := getattr(tool, "function_declarations", None):
                tool.function_declarations = [ours.get(declaration.name, declaration) for declaration in declared]
    settings |= {to_snake(name): value for name, value in params(turn.model).items()}
    return types.GenerateContentConfig(**settings | {"automatic_function_calling": {"disable": True}})


def as_result(text: str) -> str:
    """For Gemini, LangChain and LiteLLM parse a tool's result if it looks like JSON, which changes 1.10 to 1.1."""
    return json.dumps({"result": text})


def with_quoted_results(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The same for CrewAI, which adds the object around a string itself."""
    return [m | {"content": json.dumps(m["content"])} if m["role"] == "tool" else m for m in messages]


def usage_of(usage: Any) -> Usage | None:
    if not (usage and usage.prompt_token_count and usage.total_token_count):
        return None
    tokens_out = usage.total_token_count - usage.prompt_token_count  # only the total includes thinking
    return counted(usage.prompt_token_count, tokens_out, usage.cached_content_token_count)


def _as_signed(contents: list[Any], turn: Turn) -> list[Any]:
    """Each call with the signature and the id that Gemini gave it, and with no id of anyone else's."""
    parts = [part for content in contents for part in content.parts or ()]
    asked = ([part for part in content.parts or () if part.function_call] for content in contents)
    own_ids = set()
    replies = [calls for calls in asked if calls]
    for calls, kept in zip(replies, turn.keepsakes_of([calls[0].function_call.id for calls in replies]), strict=True):
        signed = turn.is_adjusted and calls[0].thought_signature
        calls[0].thought_signature = signed or UNSIGNED.encode()  # Gemini signs only the first of parallel calls
        for part, (call_id, signature) in zip(calls, kept or (), strict=False):
            part.thought_signature = signature
            own_ids.add(call_id)
    for part in parts:
        if (named := part.function_call or part.function_response) and named.id not in own_ids:
            named.id = None
    return contents


async def _read(stream: Any, turn: Turn) -> list[Any]:
    chunks, asked = [], []
    usage = finish_reason = None
    async for chunk in stream:
        chunks.append(chunk)
        usage = chunk.usage_metadata or usage
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            finish_reason = "SAFETY"
        for candidate in chunk.candidates or ():
            finish_reason = candidate.finish_reason or finish_reason
            for part in (candidate.content and candidate.content.parts) or ():
                turn.stream(None if part.thought else part.text)
                asked += [part] if part.function_call else []
    if finish_reason is None:
        raise BadReply("the stream ended before the reply did")
    made = [part.function_call for part in asked]
    calls = [ModelCall(call.id, call.name, json.dumps(call.args or {}, ensure_ascii=False)) for call in made]
    kept = [(part.function_call.id, part.thought_signature) for part in asked]
    await turn.replied(calls, usage_of(usage), finish_reason, kept)
    for original, call in zip(made, calls, strict=True):
        original.id = call.id
    return _joined(chunks)


def _joined(chunks: list[Any]) -> list[Any]:
    """With each run of plain text as one chunk, since an SDK does much work for each."""
    joined = []
    for is_text, run in groupby(chunks, _is_plain_text):
        alike = list(run)
        if is_text:
            parts = [chunk.candidates[0].content.parts[0] for chunk in alike]
            parts[-1].text, alike = "".join(part.text for part in parts), alike[-1:]
        joined += alike
    return joined


def _is_plain_text(chunk: Any) -> bool:
    if len(chunk.candidates or ()) != 1 or _given(candidate := chunk.candidates[0]) - {"index"} != {"content"}:
        return False
    return [_given(part) for part in candidate.content.parts or ()] == [{"text"}]


def _given(model: Any) -> set[str]:
    return {name for name in model.model_fields_set if getattr(model, name) is not None}

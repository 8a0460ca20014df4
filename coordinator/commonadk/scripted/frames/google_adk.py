"""Google's ADK. Its classes for chat completions and LiteLLM send a result as `{"result": "..."}`."""

import contextlib
import json

from commonadk.scripted.exchange import Request

_IDENTITY = 'You are an agent. Your internal name is "'


def unframe(request: Request) -> None:
    wraps = request.format in ("openai-chat", "bedrock") or "litellm" in request.headers.get("user-agent", "")
    opening = request.instructions or request.messages[0].text  # LiteLLM sends o3's instructions as a user message
    if not wraps or _IDENTITY not in opening:
        return
    for call in request.calls:
        with contextlib.suppress(ValueError):
            match json.loads(call.result or ""):
                case {"result": str(result), **others} if not others:
                    call.result = result

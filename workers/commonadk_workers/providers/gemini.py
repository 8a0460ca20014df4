"""Gemini's own format, through google-genai."""

from typing import Any

from commonadk_protocol.messages import Model

from ..turn import Tool
from . import RETRIES, api_key

_NAMES = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}


def client(model: Model) -> Any:
    from google import genai

    retry = {"attempts": RETRIES + 1, "initial_delay": 0.5}
    options = {"base_url": model.base_url, "retry_options": retry}
    return genai.Client(api_key=api_key(model), vertexai=False, http_options=options)


def params(model: Model) -> dict[str, Any]:
    return {_NAMES.get(name, name): value for name, value in model.params.items()}


def declarations(offered: list[Tool]) -> list[Any]:
    """With `parameters_json_schema`, since Gemini's older schema type has no maps or references."""
    from google.genai.types import FunctionDeclaration

    return [
        FunctionDeclaration(name=t.name, description=t.description, parameters_json_schema=t.parameters)
        for t in offered
    ]

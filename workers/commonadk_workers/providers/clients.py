"""Providers' own clients, with an agent's address, key and headers. An adapter hands one to its SDK's model class.

Each function imports its provider's package only when called, since not every environment has them all.
"""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from commonadk_protocol.messages import Model
from commonadk_protocol.references import filled, referred_to
from commonadk_workers.gateway import routes

from . import params
from .lanes import shared_client

_GEMINI_URL = "https://generativelanguage.googleapis.com"
TIMEOUT = 3600
"""The read timeout in seconds. With its default, Anthropic's client refuses a large `max_tokens` unless it streams."""


def api_key(model: Model) -> str:
    """The model's API key. Never empty, or a client would send its usual provider's key to somebody else's server."""
    return os.environ.get(model.api_key_env or "", "").strip() or "not-needed"


def headers(model: Model) -> dict[str, str]:
    """The headers that every request to an agent's model must have, including the gateway's route tag."""
    return own_headers(model) | {routes.HEADER: model.route}


def own_headers(model: Model) -> dict[str, str]:
    own = {"api-key": api_key(model)} if model.provider == "azure" and "TOKEN" not in (model.api_key_env or "") else {}
    variables = {name: os.environ.get(name, "").strip() for name in referred_to(model.headers.values())}
    return own | {name: filled(text, variables) for name, text in model.headers.items()}


def openai_arguments(model: Model) -> dict[str, Any]:
    """For an SDK that makes OpenAI's client itself. Pass that client to `keep_account_private`."""
    arguments = _connection(model) | {"api_key": api_key(model)}
    if model.format == "gemini-chat":
        arguments["base_url"] = f"{(model.base_url or _GEMINI_URL).rstrip('/')}/v1beta/openai/"
    elif model.provider == "azure":
        root = re.sub(r"(/openai(/v1)?)?/?$", "/openai", model.base_url or "", count=1)
        arguments["base_url"] = f"{root}/v1/"
        if version := _variable("AZURE_API_VERSION", "OPENAI_API_VERSION"):  # the older API
            arguments["base_url"] = root + f"/deployments/{model.name}" * (model.format == "openai-chat")
            arguments["default_query"] = {"api-version": version}
    return arguments


def keep_account_private(client: Any, model: Model) -> Any:
    """Keep OpenAI's organization, project and custom headers from other providers.

    The client reads them from OpenAI's environment variables, and would send them to any server.
    """
    if model.provider != "openai":
        client.organization, client.project, client._custom_headers = None, None, headers(model)
    return client


def openai_client(model: Model) -> Any:
    import openai

    http = shared_client(openai.DefaultAsyncHttpxClient)
    return keep_account_private(openai.AsyncOpenAI(**openai_arguments(model), http_client=http), model)


def anthropic_arguments(model: Model) -> dict[str, Any]:
    """For an SDK that makes Anthropic's plain client itself."""
    return _connection(model) | {"api_key": api_key(model), "timeout": TIMEOUT}


def anthropic_client(model: Model, beta: bool = False) -> Any:
    """Anthropic's async client. It has `beta.messages` whether or not `beta` is given."""
    import anthropic

    arguments = _connection(model) | {
        "timeout": TIMEOUT,
        "http_client": shared_client(anthropic.DefaultAsyncHttpxClient),
    }
    if model.provider == "bedrock":
        return anthropic.AsyncAnthropicBedrock(**arguments, aws_region=aws_region())
    if model.provider == "vertex":
        project, location = google_project()
        arguments["base_url"] = model.base_url and f"{model.base_url.rstrip('/')}/v1"
        return anthropic.AsyncAnthropicVertex(
            **arguments, region=location, **{"project_id": project} if project else {}
        )
    return anthropic.AsyncAnthropic(**arguments, api_key=api_key(model))


def gemini_options(model: Model) -> dict[str, Any]:
    """The `http_options` of Gemini's client.

    They include an httpx client, so that Gemini's does not use aiohttp, whose sessions belong to one event loop.
    """
    from google.genai import types

    httpx = getattr(types, "httpx2", None) or importlib.import_module("httpx")
    return {
        "base_url": model.base_url,
        "headers": headers(model),
        "retry_options": {"attempts": model.retries + 1, "initial_delay": 0.5},
        "httpx_async_client": shared_client(httpx.AsyncClient),
    }


def gemini_client(model: Model) -> Any:
    from google import genai

    if model.provider == "vertex":
        project, location = google_project()
        return genai.Client(vertexai=True, project=project, location=location, http_options=gemini_options(model))
    return genai.Client(api_key=api_key(model), vertexai=False, http_options=gemini_options(model))


def bedrock_client(model: Model) -> Any:
    """A boto3 client for Bedrock's Converse API."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": model.retries + 1}, read_timeout=TIMEOUT, max_pool_connections=1_024)
    client = boto3.Session().client("bedrock-runtime", aws_region(), endpoint_url=model.base_url, config=config)
    client.meta.events.register(
        "before-call.bedrock-runtime", lambda params, **_: params["headers"].update(headers(model))
    )
    return client


def aws_region() -> str | None:
    """The AWS region.

    This also stops the search for credentials from asking the metadata service, unless the user has said otherwise.
    """
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    return _variable("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")


def google_project() -> tuple[str | None, str]:
    """The Google Cloud project and location.

    Raises if there is no credentials file, since Google's library would then ask the metadata service.
    """
    folder = _variable("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud"
    has_file = _variable("GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS")
    if not (
        has_file
        or Path(folder, "application_default_credentials.json").exists()
        or os.environ.get("NO_GCE_CHECK") == "false"
    ):
        fix = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`"
        raise PermissionError(f"Vertex has no credentials: {fix}, or set NO_GCE_CHECK=false to use the machine's own")
    location = _variable("GOOGLE_CLOUD_LOCATION", "VERTEXAI_LOCATION", "CLOUD_ML_REGION") or "global"
    return _variable("GOOGLE_CLOUD_PROJECT", "VERTEXAI_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"), location


def litellm_arguments(model: Model) -> dict[str, Any]:
    """The arguments and parameters for an SDK's LiteLLM class. Importing LiteLLM takes seconds and 200 MB."""
    import litellm

    litellm.suppress_debug_info = True
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # or an answer that repeats itself is an error
    arguments = {"extra_headers": headers(model), "num_retries": model.retries, "max_retries": 0}
    if model.provider == "litellm":  # LiteLLM reads the provider's variables itself
        return arguments | model.params | {"model": model.name}
    # LiteLLM would drop or refuse the other parameters for a model that its table lacks. The gateway adds them.
    sampling = params.common(model)
    arguments |= {name: sampling[name] for name in sampling.keys() & {"temperature", "max_tokens"}}
    if model.provider == "bedrock":  # the gateway cannot add parameters to Bedrock's signed requests
        place = {"aws_region_name": aws_region(), "aws_bedrock_runtime_endpoint": model.base_url}
        return arguments | model.params | place | {"model": f"bedrock/converse/{model.name}"}
    if model.provider == "vertex":
        project, location = google_project()
        place = {"vertex_project": project, "vertex_location": location, "base_url": model.base_url}
        return arguments | place | {"model": f"vertex_ai/{model.name}"}
    if model.base_url:
        arguments["base_url"] = model.base_url.rstrip("/") + ("/v1beta" if model.provider == "gemini" else "")
    return arguments | {"model": f"{model.provider}/{model.name}", "api_key": api_key(model)}


def _connection(model: Model) -> dict[str, Any]:
    return {"base_url": model.base_url, "default_headers": headers(model), "max_retries": model.retries}


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)

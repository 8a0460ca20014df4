"""Options for the user to run directly. The CLI then calls the provider, with one address and key for all agents."""

import os
import re
import shutil
import tempfile
import weakref

from claude_agent_sdk import ClaudeAgentOptions

from commonadk_protocol.messages import Model
from commonadk_workers.agent import Agent
from commonadk_workers.failures import Unsupported
from commonadk_workers.gateway import routes
from commonadk_workers.providers import clients

from .cli import in_home

_LONGEST_ARGUMENT = 30_000  # in characters, of up to four bytes. Linux takes 128 KiB
_NETWORK = r"(?i)(https?|no)_proxy|node_extra_ca_certs|ssl_cert_(file|dir)"
_CREDENTIALS = {"bedrock": "AWS_.*|HOME", "vertex": "(GOOGLE|GCLOUD|CLOUDSDK)_.*|HOME"}


class _Home(str):
    """The path of a temporary folder, which is deleted once no copy of the options refers to it."""


def standalone(options: ClaudeAgentOptions, root: Agent) -> ClaudeAgentOptions:
    connection = _connection(root.model)
    for agent in root.reachable():
        if agent.model.format != "anthropic":
            raise Unsupported(f"the Claude Agent SDK runs only Anthropic's models, and {agent.name} has another")
        if _connection(agent.model) != connection:
            raise Unsupported(
                f"{root.name} and {agent.name} have different servers or keys, and the Claude CLI takes only one"
            )
    kept = "|".join(filter(None, (_NETWORK, _CREDENTIALS.get(root.model.provider))))
    inherited = {name: value for name, value in os.environ.items() if re.fullmatch(kept, name)}
    home = _Home(tempfile.mkdtemp(prefix="commonadk-claude-"))
    weakref.finalize(home, shutil.rmtree, str(home), ignore_errors=True)
    timeout = {"API_TIMEOUT_MS": "600000"}  # the default of Anthropic's client; there is no other limit here
    options = in_home(options, home, inherited | connection | timeout, _LONGEST_ARGUMENT)
    # What is inherited is left out, so that printing the options does not show a key.
    options.env = {name: value for name, value in options.env.items() if os.environ.get(name) != value}
    return options


def _connection(model: Model) -> dict[str, str]:
    if model.provider == "bedrock":
        values = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": model.base_url}
        values["AWS_REGION"] = clients.aws_region()
    elif model.provider == "vertex":
        values = {"CLAUDE_CODE_USE_VERTEX": "1"}
        values["ANTHROPIC_VERTEX_BASE_URL"] = model.base_url and f"{model.base_url.rstrip('/')}/v1"
        values["ANTHROPIC_VERTEX_PROJECT_ID"], values["CLOUD_ML_REGION"] = clients.google_project()
    else:
        address = model.base_url or os.environ.get("ANTHROPIC_BASE_URL")
        values = {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": clients.api_key(model)}
    headers = (f"{name}: {value}" for name, value in clients.headers(model).items() if name != routes.HEADER)
    values["ANTHROPIC_CUSTOM_HEADERS"] = "\n".join(headers)
    return {name: value for name, value in values.items() if value}

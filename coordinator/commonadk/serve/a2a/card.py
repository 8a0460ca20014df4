"""The agent card. Anybody may read it, so it tells of the entry agent alone."""

from importlib.metadata import version
from typing import Any

from a2a import types as a2a
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from ...project.project import Project

A2A_PATH = "/a2a"
_MODES = ("text/plain", "application/json")


def card_of(project: Project, url: str, needs_token: bool) -> dict[str, Any]:
    name, entry = project.config.name, project.agent(project.entry)
    description = entry.config.description or f"The crew {name}."
    card = a2a.AgentCard(
        name=name,
        description=description,
        version=version("commonadk"),
        supported_interfaces=[
            a2a.AgentInterface(url=url + A2A_PATH, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id=entry.name, name=entry.name, description=description, tags=[name])],
    )
    if needs_token:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return agent_card_to_dict(card)

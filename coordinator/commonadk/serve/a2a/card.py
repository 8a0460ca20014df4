"""The agent card. Anybody may read it, so it describes only the entry agent."""

from collections.abc import Awaitable, Callable
from email.utils import formatdate
from importlib.metadata import version

from a2a import types as a2a
from a2a.server.routes import create_agent_card_routes
from starlette.requests import Request
from starlette.responses import Response

from commonadk.project.project import Project

A2A_PATH = "/a2a"
_FRESH_SECONDS = 300
_MODES = ("text/plain", "application/json", "application/pdf", "image/png", "image/jpeg", "image/webp")


def card_endpoint(project: Project, url: str | None, needs_token: bool) -> Callable[[Request], Awaitable[Response]]:
    """Without a `url`, the card names the address that it was fetched from."""
    since = formatdate(usegmt=True)

    async def respond(request: Request) -> Response:
        card = _card_of(project, url or str(request.base_url).rstrip("/"), needs_token)
        # The SDK's route sets the ETag.
        [route] = create_agent_card_routes(card, cache_control=f"max-age={_FRESH_SECONDS}")
        response: Response = await route.endpoint(request)
        response.headers["Last-Modified"] = since
        return response

    return respond


def _card_of(project: Project, url: str, needs_token: bool) -> a2a.AgentCard:
    name, entry = project.config.name, project.agent(project.entry)
    description = entry.config.description or f"The crew {name}."
    card = a2a.AgentCard(
        name=name,
        description=description,
        version=version("commonadk"),
        supported_interfaces=[
            a2a.AgentInterface(url=url + A2A_PATH, protocol_binding="JSONRPC", protocol_version=each)
            for each in ("1.0", "0.3")
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id=entry.name, name=entry.name, description=description, tags=[name])],
    )
    if needs_token:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card
